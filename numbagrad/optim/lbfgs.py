"""Limited-memory BFGS, with an optional line search."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numbagrad
from numbagrad.core.modes import enable_grad, no_grad
from numbagrad.core.tensor import Tensor
from numbagrad.optim.optimizer import Optimizer, ParamsT, check_range

_DECREASE, _CURVATURE = 1e-4, 0.9  # the strong Wolfe conditions' constants
_NARROWEST = 1e-9  # the change in any parameter below which a line search gives up


class _Point(NamedTuple):
    """The objective at distance `t` along the search direction."""

    t: float
    loss: float
    grad: Tensor
    slope: float


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    """Where in [low, high] the cubic through two points' values and slopes is least (Nocedal and Wright, 3.59)."""
    try:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        d2 = math.copysign(math.sqrt(d1 * d1 - a.slope * b.slope), b.t - a.t)
        t = b.t - (b.t - a.t) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (low + high) / 2 if math.isnan(t) else min(max(t, low), high)


class _LineSearch:
    """Finds a step that meets the strong Wolfe conditions: first a bracket round one, and then a point inside it."""

    def __init__(self, evaluate: Callable[[float], _Point], start: _Point, trials: int, reach: float) -> None:
        self.evaluate, self.start, self.trials, self.reach = evaluate, start, trials, reach

    def too_high(self, point: _Point) -> bool:
        return point.loss > self.start.loss + _DECREASE * point.t * self.start.slope

    def flat(self, point: _Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * self.start.slope

    def search(self, t: float) -> _Point:
        previous, point = self.start, self.evaluate(t)
        for used in range(self.trials):
            if self.too_high(point) or (used > 1 and point.loss >= previous.loss):
                return self.zoom(previous, point, self.trials - used)
            if self.flat(point):
                return point
            if point.slope >= 0:
                return self.zoom(previous, point, self.trials - used)
            t = _cubic_minimum(previous, point, point.t + 0.01 * (point.t - previous.t), 10 * point.t)
            previous, point = point, self.evaluate(t)
        return self.zoom(self.start, point, 0)

    def zoom(self, best: _Point, other: _Point, trials: int) -> _Point:
        if not best.loss <= other.loss:
            best, other = other, best
        crept = False
        for _ in range(trials):
            low, high = sorted((best.t, other.t))
            if (high - low) * self.reach < _NARROWEST:
                break
            t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
            # A trial close to an end hardly narrows the bracket, so it is not allowed twice running.
            near = min(high - t, t - low) < margin
            crept = near and not crept and low < t < high
            point = self.evaluate(t if crept else min(max(t, low + margin), high - margin))
            if self.too_high(point) or point.loss >= best.loss:
                other = point
            elif self.flat(point):
                return point
            else:
                best, other = point, best if point.slope * (other.t - best.t) >= 0 else other
        return best


def _in_reals(x: Tensor) -> Tensor:
    return numbagrad.view_as_real(x) if x.is_complex() else x


def _dot(a: Tensor, b: Tensor) -> float:
    return a.dot(b).item()


def _largest(x: Tensor) -> float:
    return x.abs().max().item()


def _remember(state: dict[str, Any], grad: Tensor, history_size: int) -> None:
    """Add the last step to the history, if the curvature along it was positive."""
    change, step = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := _dot(change, step)) > 1e-10:
        for name, value in (("old_dirs", change), ("old_stps", step), ("ro", 1 / curvature)):
            state[name] = [*state[name], value][-history_size:]
        state["H_diag"] = curvature / _dot(change, change)


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """The two-loop recursion: the estimate of the inverse Hessian times the negative gradient."""
    history = list(zip(state["old_dirs"], state["old_stps"], map(float, state["ro"]), strict=True))
    direction, weights = -grad, []
    for change, step, rho in reversed(history):
        weights.append(rho * _dot(step, direction))
        direction.add_(change, alpha=-weights[-1])
    direction *= state["H_diag"]
    for change, step, rho in history:
        direction.add_(step, alpha=weights.pop() - rho * _dot(change, direction))
    return direction


def _search(
    optimizer: "LBFGS", objective: Callable[[], float | Tensor], start: _Point, direction: Tensor, t: float, trials: int
) -> _Point:
    if (method := optimizer.param_groups[0]["line_search_fn"]) != "strong_wolfe":
        raise RuntimeError(f"line_search_fn must be None or 'strong_wolfe', but is {method!r}")
    origin = optimizer._clone_param()

    def evaluate(t: float) -> _Point:
        loss, grad = optimizer._directional_evaluate(objective, origin, t, direction)
        return _Point(t, loss, grad, _dot(grad, direction))

    return _LineSearch(evaluate, start, trials, _largest(direction)).search(t)


class LBFGS(Optimizer):
    """A quasi-Newton method: `p -= lr * H @ g`, for all the parameters as one vector, in one group.

    `H` estimates the inverse Hessian from the last `history_size` changes in `p` and `g`. With
    `line_search_fn="strong_wolfe"`, `lr` is only the first length to try. One `step` iterates until it reaches
    `max_iter` iterations or `max_eval` calls of its closure, no element of `g` exceeds `tolerance_grad`, or the loss or
    the parameters change by less than `tolerance_change`.

    >>> p = numbagrad.zeros(2, requires_grad=True)
    >>> optimizer = numbagrad.optim.LBFGS([p])
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = (p - 3).square().sum()
    ...     loss.backward()
    ...     return loss
    >>> optimizer.step(closure).item(), p.detach()
    (18.0, tensor([3., 3.]))
    """

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1, max_iter: int = 20, max_eval: int | None = None,
        tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9, history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:  # fmt: skip
        check_range(lr=lr)
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS moves all parameters as one vector, but got {len(self.param_groups)} groups")

    # These private methods have PyTorch's names, because other libraries' variants of L-BFGS call and override them.

    @functools.cached_property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def _numel(self) -> int:
        return sum(_in_reals(p).numel() for p in self._params)

    def _gather_flat_grad(self) -> Tensor:
        grads = [p.new_zeros(p.shape) if p.grad is None else p.grad.to_dense() for p in self._params]
        return numbagrad.cat([_in_reals(grad).reshape(-1) for grad in grads])

    def _add_grad(self, step_size: float, update: Tensor) -> None:
        params = list(map(_in_reals, self._params))
        for p, part in zip(params, update.split([p.numel() for p in params]), strict=True):
            p.add_(part.view(p.shape), alpha=step_size)

    def _clone_param(self) -> list[Tensor]:
        return [p.clone() for p in self._params]

    def _set_param(self, params_data: list[Tensor]) -> None:
        for p, value in zip(self._params, params_data, strict=True):
            p.copy_(value)

    def _directional_evaluate(
        self, closure: Callable[[], float | Tensor], x: list[Tensor], t: float, d: Tensor
    ) -> tuple[float, Tensor]:
        """The loss and its gradient at `x + t * d`. The parameters are left at `x`."""
        self._add_grad(t, d)
        loss, grad = float(closure()), self._gather_flat_grad()
        self._set_param(x)
        return loss, grad

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:
        """Iterate, and return the first loss. `closure` computes the gradients afresh and returns the loss."""
        group, state = self.param_groups[0], self.state[self._params[0]]
        limit = state.setdefault("func_evals", 0) + group["max_eval"]
        state.setdefault("n_iter", 0)

        def objective() -> float | Tensor:
            state["func_evals"] += 1
            return enable_grad()(closure)()

        first_loss, grad = objective(), self._gather_flat_grad()
        loss, tolerance = float(first_loss), group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            t = float(group["lr"])
            if state["n_iter"] == 1:
                state.update(d=None, t=None, old_dirs=[], old_stps=[], ro=[], H_diag=1)
                t *= min(1.0, 1 / grad.abs().sum().item())
            else:
                _remember(state, grad, group["history_size"])
            direction = _direction(state, grad)
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            if (slope := _dot(grad, direction)) > -tolerance:
                break
            if group["line_search_fn"] is not None:
                trials = limit - state["func_evals"]
                t, loss, grad, _ = _search(self, objective, _Point(0.0, loss, grad, slope), direction, t, trials)
                state["t"] = t
            self._add_grad(t, direction)
            if group["line_search_fn"] is None and remaining:
                loss, grad = float(objective()), self._gather_flat_grad()
            stalled = _largest(direction) * abs(t) <= tolerance or abs(loss - state["prev_loss"]) < tolerance
            if stalled or state["func_evals"] >= limit:
                break
        return first_loss
