"""The sets that parameters and samples must lie in."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, floor, require
from numbagrad.ops.elementwise.pointwise import pointwise

__all__ = [
    "Constraint", "boolean", "cat", "corr_cholesky", "dependent", "dependent_property", "greater_than",
    "greater_than_eq", "half_open_interval", "independent", "integer_interval", "interval", "is_dependent", "less_than",
    "lower_cholesky", "lower_triangular", "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive",
    "positive_definite", "positive_integer", "positive_semidefinite", "real", "real_vector", "simplex", "square",
    "stack", "symmetric", "unit_interval",
]  # fmt: skip


class ViolatedError(ValueError):
    """A kernel found a value outside a constraint. Except in a compiled step, the caller then shows the values."""


def _required(holds: Expr) -> Expr:
    return require(holds, holds, ViolatedError, "a distribution's parameter or sample violates its constraint")


_require_all = pointwise(name="validate")(_required)


@pointwise(settings=3)
def _validate(x: Expr, lower: Expr, upper: Expr, ends: str, whole: bool, strict: bool) -> Expr:
    holds = (x > lower if ends[0] == "(" else x >= lower) & (x < upper if ends[1] == ")" else x <= upper)
    holds = holds & floor(x).eq(x) if whole else holds
    return _required(holds) if strict else holds


class Constraint:
    """A set of valid values. One member, or event, spans the last `event_dim` axes of a tensor.

    >>> numbagrad.distributions.constraints.positive.check(numbagrad.tensor([1.0, 0.0])).tolist()
    [True, False]
    """

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event is in the set, as a bool tensor that lacks the last `event_dim` axes of `value`."""
        raise NotImplementedError

    def enforce(self, value: Tensor) -> None:
        """Raise ViolatedError unless every check holds. No value comes back to Python, so a step still compiles."""
        _require_all.call(self.check(value))

    def __repr__(self) -> str:
        return f"{type(self).__name__.lstrip('_')}()"


class _Dependent(Constraint):
    """Stands for a constraint that depends on other parameters."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, *, is_discrete: bool = False, event_dim: int = 0) -> "_Dependent":
        return _Dependent(is_discrete=is_discrete, event_dim=event_dim)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint is only a placeholder: check the one on a distribution's instance")


class dependent_property(property, _Dependent):  # noqa: N801
    """A property that gives a constraint, and is itself a dependent one on the class."""

    def __init__(
        self, fn: Callable[[Any], Constraint] | None = None, *, is_discrete: bool = False, event_dim: int = 0
    ) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, is_discrete=is_discrete, event_dim=event_dim)

    def __call__(self, fn: Callable[[Any], Constraint]) -> "dependent_property":  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    """Whether the constraint only stands for one that depends on other parameters, and so cannot be checked."""
    return isinstance(constraint, _Dependent)


class Range(Constraint):
    """Numbers between two bounds. `ends` shows which bounds are included."""

    ends = "[]"

    lower_bound: Tensor | float  # each is absent if there is none, as libraries ask with `hasattr`
    upper_bound: Tensor | float

    def __init__(self, lower_bound: Tensor | float | None = None, upper_bound: Tensor | float | None = None) -> None:
        given = {"lower_bound": lower_bound, "upper_bound": upper_bound}
        vars(self).update({name: bound for name, bound in given.items() if bound is not None})

    @property
    def _limits(self) -> tuple[Tensor | float, Tensor | float]:
        return getattr(self, "lower_bound", -math.inf), getattr(self, "upper_bound", math.inf)

    def check(self, value: Tensor) -> Tensor:
        return _validate.call(value, *self._limits, self.ends, self.is_discrete, False)

    def enforce(self, value: Tensor) -> None:
        _validate.call(value, *self._limits, self.ends, self.is_discrete, True)

    def __repr__(self) -> str:
        bounds = [f"{name}={x}" for name, x in vars(self).items()]
        return f"{type(self).__name__.lstrip('_')}({', '.join(bounds)})"


class _Real(Range):
    """Any number but NaN."""


class _Interval(Range):
    """`lower_bound <= x <= upper_bound`."""


class _HalfOpenInterval(Range):
    """`lower_bound <= x < upper_bound`."""

    ends = "[)"


class _GreaterThan(Range):
    """`x > lower_bound`."""

    ends = "(]"


class _PositiveProbability(Range):
    """`0 < x <= 1`."""

    ends = "(]"


class _GreaterThanEq(Range):
    """`x >= lower_bound`."""


class _LessThan(Range):
    """`x < upper_bound`."""

    ends = "[)"

    def __init__(self, upper_bound: Tensor | float) -> None:
        super().__init__(upper_bound=upper_bound)


class _IntegerInterval(Range):
    """Whole numbers from `lower_bound` to `upper_bound`, both included."""

    is_discrete = True


class _IndependentConstraint(Constraint):
    """Another constraint, which must hold throughout some more trailing axes."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"one event spans {self.event_dim} axes, but the value has shape {list(value.shape)}")
        holds, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return holds.flatten(-count).all(-1) if count else holds

    def enforce(self, value: Tensor) -> None:
        self.base_constraint.enforce(value)

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class _Simplex(Constraint):
    """Vectors of non-negative numbers that sum to 1, within 1e-6."""

    event_dim = 1
    _total = _Interval(1 - 1e-6, 1 + 1e-6)

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & self._total.check(value.sum(-1))

    def enforce(self, value: Tensor) -> None:
        nonnegative.enforce(value)
        self._total.enforce(value.sum(-1))


class _OneHot(Constraint):
    """Vectors of zeros with a single 1."""

    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(Constraint):
    """Vectors of non-negative counts that total at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    """Matrices that are 0 above the diagonal."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).flatten(-2).all(-1)


class _LowerCholesky(_LowerTriangular):
    """Lower triangular matrices with a positive diagonal."""

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(Constraint):
    """The Cholesky factors of correlation matrices, whose rows have a length of 1."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        error = (value.detach().norm(dim=-1) - 1).abs()
        return lower_cholesky.check(value) & (error <= 10 * value.shape[-1] * numbagrad.finfo(value.dtype).eps).all(-1)


class _Square(Constraint):
    """Square matrices."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return value.new_full(value.shape[:-2], value.shape[-1] == value.shape[-2], dtype=numbagrad.bool)


class _Symmetric(_Square):
    """Square matrices that are close to their transposes."""

    def check(self, value: Tensor) -> Tensor:
        if value.shape[-1] != value.shape[-2]:
            return super().check(value)
        return value.isclose(value.mT, atol=1e-6).flatten(-2).all(-1)


class _PositiveSemidefinite(_Symmetric):
    """Symmetric matrices with no negative eigenvalue."""

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (numbagrad.linalg.eigvalsh(value.detach()) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    """Symmetric matrices that have a Cholesky factor."""

    def check(self, value: Tensor) -> Tensor:
        holds: Tensor = super().check(value) & (numbagrad.linalg.cholesky_ex(value.detach())[1] == 0)
        return holds


class _Stack(Constraint):
    """A constraint for each slice along `dim`."""

    join = staticmethod(numbagrad.stack)

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        rank = max(part.event_dim for part in self.cseq)
        self.event_dim = rank + (self.join is numbagrad.stack and dim + rank < 0)

    def split(self, value: Tensor) -> Sequence[Tensor]:
        """The part of a value for each constraint."""
        return value.unbind(self.dim)

    def check(self, value: Tensor) -> Tensor:
        return self.join([each.check(part) for each, part in zip(self.cseq, self.split(value), strict=True)], self.dim)


class _Cat(_Stack):
    """A constraint for each piece along `dim`. They have these `lengths`, or 1."""

    join = staticmethod(numbagrad.cat)

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None) -> None:
        super().__init__(cseq, dim)
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)

    def split(self, value: Tensor) -> Sequence[Tensor]:
        return value.split(self.lengths, self.dim)


cat, stack, _DependentProperty = _Cat, _Stack, dependent_property
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
independent, multinomial = _IndependentConstraint, _Multinomial

dependent = _Dependent()
real = _Real()
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
boolean, nonnegative_integer, positive_integer = integer_interval(0, 1), integer_interval(0), integer_interval(1)
positive_probability = _PositiveProbability(0.0, 1.0)
simplex, one_hot = _Simplex(), _OneHot()
lower_triangular, lower_cholesky = _LowerTriangular(), _LowerCholesky()
square, symmetric, corr_cholesky = _Square(), _Symmetric(), _CorrCholesky()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()
