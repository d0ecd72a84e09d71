"""Adam and its relatives. The bias corrections are folded into coefficients, so an element costs one division."""

import math
from typing import Any, ClassVar

from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, constant, fma, maximum, sqrt, where
from numbagrad.ir.math import elementary
from numbagrad.optim.fused import FusedOptimizer, Hyperparameter, Rule, Update
from numbagrad.optim.optimizer import Group, ParamsT, check_range

_NUMBERS = (
    Hyperparameter("lr"),
    Hyperparameter("betas", 0),
    Hyperparameter("betas", 1),
    Hyperparameter("eps"),
    Hyperparameter("weight_decay"),
)
Betas = tuple[float | Tensor, float | Tensor]


def _power(base: Expr, exponent: Expr) -> Expr:
    return elementary.exp(exponent * elementary.log(base))


class _AdamFamilyRule(Rule):
    numbers: ClassVar[tuple[Hyperparameter, ...]] = _NUMBERS
    flags: ClassVar[tuple[str, ...]] = ("maximize", "decoupled_weight_decay")


class _AdamFamily(FusedOptimizer):
    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        check_range(lr=defaults["lr"], eps=defaults["eps"], weight_decay=defaults["weight_decay"])
        check_range(below=1.0, beta1=defaults["betas"][0], beta2=defaults["betas"][1])
        super().__init__(params, **defaults)


def _moments(u: Update) -> tuple[Expr, Expr]:
    """Apply weight decay, and advance the averages of the gradient and of its square."""
    lr, beta1, beta2, _, weight_decay = u.numbers[:5]
    u.apply_weight_decay(weight_decay, lr)
    return u.average("exp_avg", u.grad, beta1), u.average_square("exp_avg_sq", u.grad, beta2)


class _AdamRule(_AdamFamilyRule):
    flags = ("maximize", "decoupled_weight_decay", "amsgrad")

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, beta1, beta2, eps, _ = u.numbers
        step = u.count_step()
        mean, square = _moments(u)
        if "amsgrad" in u.switches:
            u["max_exp_avg_sq"] = square = maximum(u["max_exp_avg_sq"], square)
        root = sqrt(1 - _power(beta2, step))
        return u.descend(lr * root / (1 - _power(beta1, step)), mean / (sqrt(square) + u.coefficient(eps * root)))


class Adam(_AdamFamily, rule=_AdamRule):
    """Steps along the gradient's moving average, divided by its moving root mean square.

        g = g + weight_decay * p
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g**2
        p -= lr * m / (1 - beta1**t) / (sqrt(v / (1 - beta2**t)) + eps)

    `amsgrad` divides by the largest `v` so far, and `decoupled_weight_decay` makes this `AdamW`. See `Optimizer` for
    the notation and the shared options. The first step is about `lr` long, whatever the size of the gradient:

    >>> p = numbagrad.zeros(2, requires_grad=True)
    >>> optimizer = numbagrad.optim.Adam([p], lr=0.1)
    >>> p.grad = numbagrad.tensor([100.0, -0.01])
    >>> optimizer.step()
    >>> p.detach()
    tensor([-0.1000,  0.1000])
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, amsgrad: bool = False, *, foreach: bool | None = None, maximize: bool = False,
        capturable: bool = False, differentiable: bool = False, fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize,
            foreach=foreach, capturable=capturable, differentiable=differentiable, fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip


class AdamW(Adam):
    """`Adam` whose weight decay stays out of the averages: each step begins with `p *= 1 - lr * weight_decay`."""

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 1e-2, amsgrad: bool = False, *, maximize: bool = False, foreach: bool | None = None,
        capturable: bool = False, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, foreach=foreach, maximize=maximize, capturable=capturable,
            differentiable=differentiable, fused=fused, decoupled_weight_decay=True,
        )  # fmt: skip

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class _RAdamRule(_AdamFamilyRule):
    @staticmethod
    def formula(u: Update) -> Expr:
        lr, beta1, beta2, eps, _ = u.numbers
        step = u.count_step()
        mean, square = _moments(u)
        forgotten = _power(beta2, step)
        limit = 2 / (1 - beta2) - 1
        rho = limit - 2 * step * forgotten / (1 - forgotten)
        rectifier = sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho) * (1 - forgotten))
        adaptive = u.coefficient(where(rho > 5, constant(1, "float64"), 0)) > 0
        rate = lr * where(rho > 5, rectifier, 1) / (1 - _power(beta1, step))
        return u.descend(rate, mean / where(adaptive, sqrt(square) + u.coefficient(eps), 1))


class RAdam(_AdamFamily, rule=_RAdamRule):
    """Rectified Adam: plain momentum steps at first, while `v` rests on too few gradients to divide by.

    With `m`, `v` and the options as in `Adam`:

        limit = 2 / (1 - beta2) - 1
        rho = limit - 2 * t * beta2**t / (1 - beta2**t)
        r = sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
        p -= lr * m / (1 - beta1**t) * (r * sqrt(1 - beta2**t) / (sqrt(v) + eps) if rho > 5 else 1)
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, decoupled_weight_decay: bool = False, *, foreach: bool | None = None,
        maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize, foreach=foreach,
            capturable=capturable, decoupled_weight_decay=decoupled_weight_decay, differentiable=differentiable,
        )  # fmt: skip


class _NAdamRule(_AdamFamilyRule):
    numbers = (*_NUMBERS, Hyperparameter("momentum_decay"))

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, beta1, beta2, eps, _, momentum_decay = u.numbers
        step = u.count_step()
        mu, next_mu = (
            beta1 * (1 - 0.5 * elementary.exp(t * momentum_decay * math.log(0.96))) for t in (step, step + 1)
        )
        u["mu_product"] = product = u.counter("mu_product") * mu
        mean, square = _moments(u)
        root = sqrt(1 - _power(beta2, step))
        scale = 1 / (sqrt(square) + u.coefficient(eps * root))
        ahead = u.coefficient(next_mu / (1 - product * next_mu)) * (mean * scale)
        return u.descend(lr * root, fma(u.coefficient((1 - mu) / (1 - product)), u.grad * scale, ahead))

    @staticmethod
    def initial(name: str, parameter: Tensor, group: Group, defaults: Group) -> float | Tensor:
        return float(name == "mu_product")


class NAdam(_AdamFamily, rule=_NAdamRule):
    """Adam with Nesterov momentum, which grows towards `betas[0]` at a rate set by `momentum_decay`.

    With `m`, `v` and the options as in `Adam`:

        mu(t) = beta1 * (1 - 0.5 * 0.96 ** (t * momentum_decay))
        product = mu(1) * ... * mu(t)
        ahead = mu(t + 1) * m / (1 - product * mu(t + 1)) + (1 - mu(t)) * g / (1 - product)
        p -= lr * ahead / (sqrt(v / (1 - beta2**t)) + eps)
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 2e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, momentum_decay: float = 4e-3, decoupled_weight_decay: bool = False, *,
        foreach: bool | None = None, maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        check_range(momentum_decay=momentum_decay)
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay, maximize=maximize, foreach=foreach, capturable=capturable,
            differentiable=differentiable,
        )  # fmt: skip


class _AdamaxRule(_AdamFamilyRule):
    flags = ("maximize",)

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, beta1, beta2, eps, weight_decay = u.numbers
        step = u.count_step()
        u.apply_weight_decay(weight_decay, lr)
        mean = u.average("exp_avg", u.grad, beta1)
        u["exp_inf"] = norm = maximum(u.coefficient(beta2) * u["exp_inf"], abs(u.grad) + u.coefficient(eps))
        return u.descend(lr / (1 - _power(beta1, step)), mean / norm)


class Adamax(_AdamFamily, rule=_AdamaxRule):
    """Adam with a decaying maximum of the gradient's magnitude in place of its root mean square.

    With `m` and the options as in `Adam`:

        u = max(beta2 * u, abs(g) + eps)
        p -= lr * m / (1 - beta1**t) / u
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 2e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, foreach: bool | None = None, *, maximize: bool = False, differentiable: bool = False,
        capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, foreach=foreach, maximize=maximize,
            differentiable=differentiable, capturable=capturable,
        )  # fmt: skip


class _SparseAdamRule(Rule):
    numbers, optional, is_lazy, needs_sparse = _NUMBERS[:4], (), True, True

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, beta1, beta2, eps = u.numbers
        step, mean, square = u.count_step(), u["exp_avg"], u["exp_avg_sq"]
        u["exp_avg"] = mean = fma(u.coefficient(1 - beta1), u.grad - mean, mean)
        u["exp_avg_sq"] = square = fma(u.coefficient(1 - beta2), u.grad * u.grad - square, square)
        rate = lr * sqrt(1 - _power(beta2, step)) / (1 - _power(beta1, step))
        return u.descend(rate, mean / (sqrt(square) + u.coefficient(eps)))


class SparseAdam(FusedOptimizer, rule=_SparseAdamRule):
    """Adam for sparse gradients, as of `Embedding(sparse=True)`. It leaves alone the rows that a batch did not use.

    A dense gradient is first made sparse, so its zeros count as unused. At the entries, `m` and `v` advance as in
    `Adam`, and:

        p -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + eps)
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:  # fmt: skip
        check_range(lr=lr, eps=eps)
        check_range(below=1.0, beta1=betas[0], beta2=betas[1])
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)
