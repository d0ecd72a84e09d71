"""Stochastic gradient descent."""

from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, fma, maximum, where
from numbagrad.ir.math import elementary
from numbagrad.optim.fused import FusedOptimizer, Hyperparameter, Rule, Update
from numbagrad.optim.optimizer import Group, ParamsT, check_range


class _SGDRule(Rule):
    numbers = (
        Hyperparameter("lr"),
        Hyperparameter("momentum"),
        Hyperparameter("dampening"),
        Hyperparameter("weight_decay"),
    )
    is_lazy = is_linear = True
    flags = ("maximize", "nesterov")
    optional = ("weight_decay", "momentum")

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, momentum, dampening, weight_decay = u.numbers
        u.apply_weight_decay(weight_decay, lr)
        if "momentum" not in u.switches:
            return u.descend(lr, u.grad)
        momentum = u.coefficient(momentum)
        velocity = fma(u.coefficient(1 - dampening), u.grad, momentum * u["momentum_buffer"])
        u["momentum_buffer"] = velocity
        return u.descend(lr, fma(momentum, velocity, u.grad) if "nesterov" in u.switches else velocity)

    @staticmethod
    def initial(name: str, parameter: Tensor, group: Group, defaults: Group) -> float | Tensor:
        """The first step is not dampened, so the buffer starts with what dampening will take away."""
        if not group["dampening"] or parameter.grad is None:
            return 0.0
        grad = parameter.grad.detach() * (-1 if group["maximize"] else 1) + parameter.detach() * group["weight_decay"]
        return grad * (group["dampening"] / group["momentum"])


class SGD(FusedOptimizer, rule=_SGDRule):
    """Gradient descent, with optional momentum. See `Optimizer` for the notation and the shared options.

        g = g + weight_decay * p
        v = momentum * v + (1 - dampening) * g      # g itself at the first step, or with no momentum
        p -= lr * (g + momentum * v if nesterov else v)

    >>> p = numbagrad.ones(2, requires_grad=True)
    >>> optimizer = numbagrad.optim.SGD([p], lr=0.25)
    >>> p.grad = numbagrad.tensor([1.0, -2.0])
    >>> optimizer.step()
    >>> p.tolist()
    [0.75, 1.5]
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-3, momentum: float = 0, dampening: float = 0,
        weight_decay: float | Tensor = 0, nesterov: bool = False, *, maximize: bool = False,
        foreach: bool | None = None, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        check_range(lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(f"Nesterov needs momentum > 0 and dampening == 0, but they are {momentum} and {dampening}")
        super().__init__(
            params, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov,
            maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused,
        )  # fmt: skip


class _ASGDRule(Rule):
    numbers = (
        Hyperparameter("lr"),
        Hyperparameter("lambd"),
        Hyperparameter("alpha"),
        Hyperparameter("t0"),
        Hyperparameter("weight_decay"),
    )

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, lambd, alpha, t0, weight_decay = u.numbers
        step, eta, mu = u.count_step(), u.counter("eta"), u.coefficient(u.counter("mu"))
        u["eta"], u["mu"] = (
            lr * elementary.exp(-alpha * elementary.log(1 + lambd * lr * step)),
            1 / maximum(step - t0, 1),
        )
        u.apply_weight_decay(weight_decay, lr)
        u.param *= u.coefficient(1 - lambd * eta)
        param = u.descend(eta, u.grad)
        u["ax"] = where(mu.eq(1), param, fma(mu, param - u["ax"], u["ax"]))
        return param

    @staticmethod
    def initial(name: str, parameter: Tensor, group: Group, defaults: Group) -> float | Tensor:
        return {"eta": group["lr"], "mu": 1.0}.get(name, 0.0)


class ASGD(FusedOptimizer, rule=_ASGDRule):
    """Gradient descent with a decaying rate. It also keeps, in its state's "ax", the mean of `p` since step `t0`.

        p = (1 - lambd * eta) * p - eta * (g + weight_decay * p)
        ax += mu * (p - ax)
        eta = lr / (1 + lambd * lr * t) ** alpha    # starts at lr
        mu = 1 / max(t - t0, 1)                     # starts at 1

    See `Optimizer` for the notation and the shared options.
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-2, lambd: float = 1e-4, alpha: float = 0.75, t0: float = 1e6,
        weight_decay: float = 0, foreach: bool | None = None, maximize: bool = False, differentiable: bool = False,
        capturable: bool = False,
    ) -> None:  # fmt: skip
        check_range(lr=lr, weight_decay=weight_decay)
        super().__init__(
            params, lr=lr, lambd=lambd, alpha=alpha, t0=t0, weight_decay=weight_decay, foreach=foreach,
            maximize=maximize, differentiable=differentiable, capturable=capturable,
        )  # fmt: skip
