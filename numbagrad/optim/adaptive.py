"""Optimizers that scale each element's step by the history of its gradient."""

from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, constant, fma, maximum, minimum, sqrt, where
from numbagrad.optim.fused import FusedOptimizer, Hyperparameter, Rule, Update, complete_state
from numbagrad.optim.optimizer import Group, ParamsT, check_range


class _RMSpropRule(Rule):
    numbers = (
        Hyperparameter("lr"),
        Hyperparameter("alpha"),
        Hyperparameter("eps"),
        Hyperparameter("weight_decay"),
        Hyperparameter("momentum"),
    )
    flags = ("maximize", "centered")
    optional = ("weight_decay", "momentum")

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, alpha, eps, weight_decay, momentum = u.numbers
        u.count_step()
        u.apply_weight_decay(weight_decay, lr)
        square = u.average_square("square_avg", u.grad, alpha)
        velocity = u["momentum_buffer"] if "momentum" in u.switches else None
        if "centered" in u.switches:
            mean = u.average("grad_avg", u.grad, alpha)
            square = fma(-mean, mean, square)
        direction = u.grad / (sqrt(square) + u.coefficient(eps))
        if velocity is not None:
            u["momentum_buffer"] = direction = fma(u.coefficient(momentum), velocity, direction)
        return u.descend(lr, direction)


class RMSprop(FusedOptimizer, rule=_RMSpropRule):
    """Divides the gradient by its moving root mean square, or if `centered` by its moving standard deviation.

        g = g + weight_decay * p
        v = alpha * v + (1 - alpha) * g**2
        m = alpha * m + (1 - alpha) * g if centered else 0
        b = momentum * b + g / (sqrt(v - m**2) + eps)
        p -= lr * b

    See `Optimizer` for the notation and the shared options.
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-2, alpha: float = 0.99, eps: float = 1e-8,
        weight_decay: float = 0, momentum: float = 0, centered: bool = False, capturable: bool = False,
        foreach: bool | None = None, maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        check_range(lr=lr, eps=eps, momentum=momentum, weight_decay=weight_decay, alpha=alpha)
        super().__init__(
            params, lr=lr, momentum=momentum, alpha=alpha, eps=eps, centered=centered, weight_decay=weight_decay,
            capturable=capturable, foreach=foreach, maximize=maximize, differentiable=differentiable,
        )  # fmt: skip


class _AdagradRule(Rule):
    numbers = (Hyperparameter("lr"), Hyperparameter("lr_decay"), Hyperparameter("eps"), Hyperparameter("weight_decay"))
    is_lazy = True

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, lr_decay, eps, weight_decay = u.numbers
        step = u.count_step()
        u.apply_weight_decay(weight_decay, lr)
        u["sum"] = total = fma(u.grad, u.grad, u["sum"])
        return u.descend(lr / (1 + (step - 1) * lr_decay), u.grad / (sqrt(total) + u.coefficient(eps)))

    @staticmethod
    def initial(name: str, parameter: Tensor, group: Group, defaults: Group) -> float | Tensor:
        return defaults["initial_accumulator_value"] if name == "sum" else 0.0


class Adagrad(FusedOptimizer, rule=_AdagradRule):
    """Divides the gradient by the root of the sum of all its squares so far.

        g = g + weight_decay * p
        s += g**2                                   # starts at initial_accumulator_value
        p -= lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)

    See `Optimizer` for the notation and the shared options.
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, foreach: bool | None = None, *,
        maximize: bool = False, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        check_range(lr=lr, lr_decay=lr_decay, weight_decay=weight_decay, eps=eps)
        check_range(initial_accumulator_value=initial_accumulator_value)
        super().__init__(
            params, lr=lr, lr_decay=lr_decay, eps=eps, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, foreach=foreach, maximize=maximize,
            differentiable=differentiable, fused=fused,
        )  # fmt: skip
        for group in self.param_groups:
            for parameter in group["params"]:
                complete_state(self, _AdagradRule, parameter, group)

    def share_memory(self) -> None:
        """Move the sums of squares to shared memory, so that several processes can train one model."""
        for state in self.state.values():
            state["sum"].share_memory_()


class _AdadeltaRule(Rule):
    numbers = (Hyperparameter("lr"), Hyperparameter("rho"), Hyperparameter("eps"), Hyperparameter("weight_decay"))

    @staticmethod
    def formula(u: Update) -> Expr:
        lr, rho, eps, weight_decay = u.numbers
        u.count_step()
        u.apply_weight_decay(weight_decay, lr)
        square, eps = u.average_square("square_avg", u.grad, rho), u.coefficient(eps)
        delta = sqrt(u["acc_delta"] + eps) / sqrt(square + eps) * u.grad
        u.average_square("acc_delta", delta, rho)
        return u.descend(lr, delta)


class Adadelta(FusedOptimizer, rule=_AdadeltaRule):
    """Scales the gradient by the ratio of the recent steps' size to the recent gradients'.

        g = g + weight_decay * p
        v = rho * v + (1 - rho) * g**2
        delta = g * sqrt(u + eps) / sqrt(v + eps)
        u = rho * u + (1 - rho) * delta**2
        p -= lr * delta

    See `Optimizer` for the notation and the shared options.
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0,
        foreach: bool | None = None, *, capturable: bool = False, maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        check_range(lr=lr, eps=eps, weight_decay=weight_decay)
        if not 0 <= rho <= 1:
            raise ValueError(f"Invalid rho value: {rho} is not in [0, 1]")
        super().__init__(
            params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize, capturable=capturable,
            foreach=foreach, differentiable=differentiable,
        )  # fmt: skip


class _RpropRule(Rule):
    # The formula does not read lr, the initial step size. It is listed so that changing it does not recompile a step.
    numbers = (
        Hyperparameter("etas", 0),
        Hyperparameter("etas", 1),
        Hyperparameter("step_sizes", 0),
        Hyperparameter("step_sizes", 1),
        Hyperparameter("lr"),
    )
    optional = ()

    @staticmethod
    def formula(u: Update) -> Expr:
        shrink, grow, smallest, largest = map(u.coefficient, u.numbers[:4])
        u.count_step()
        agreement = u.grad * u["prev"]
        factor = where(agreement > 0, grow, where(agreement < 0, shrink, constant(1, grow.dtype)))
        u["step_size"] = size = minimum(maximum(u["step_size"] * factor, smallest), largest)
        u["prev"] = grad = where(agreement < 0, 0, u.grad)
        return u.param - where(grad > 0, size, where(grad < 0, -size, 0))

    @staticmethod
    def initial(name: str, parameter: Tensor, group: Group, defaults: Group) -> float | Tensor:
        return group["lr"] if name == "step_size" else 0.0


class Rprop(FusedOptimizer, rule=_RpropRule):
    """Follows only the gradient's sign, with a step size for each element.

    Each size starts at `lr`. It is multiplied by `etas[1]` when the sign repeats and by `etas[0]` when it flips, and is
    clamped to the range `step_sizes`. Then `p -= size * sign(g)`, except after a flip: that element stays where it is,
    and keeps its size at the next step. See `Optimizer` for the notation and the shared options.
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-2, etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50), *, capturable: bool = False, foreach: bool | None = None,
        maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        check_range(lr=lr)
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Invalid etas {etas}: the first must be between 0 and 1, and the second above 1")
        super().__init__(
            params, lr=lr, etas=etas, step_sizes=step_sizes, foreach=foreach, maximize=maximize,
            differentiable=differentiable, capturable=capturable,
        )  # fmt: skip
