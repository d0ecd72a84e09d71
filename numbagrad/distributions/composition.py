"""The base class of transforms, and the ways to invert and combine them."""

import copy
import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any

from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.utils import sum_rightmost


class Transform:
    """A function `y = transform(x)` from the constraint `domain` to `codomain`, with an inverse and a Jacobian.

    A subclass gives those two, `_call`, `_inverse` and `log_abs_det_jacobian`. With `cache_size=1` it remembers its
    last input and output, so inverting that very output is exact.
    """

    bijective = False
    domain: Any = constraints.real
    codomain: Any = constraints.real
    sign: Any  # of the slope, for a monotone function of one variable

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = (None, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """PyTorch's pickle of a built-in transform has its arguments, but not what we derive from them."""
        vars(self).update({"_cached_x_y": (None, None)} | state)
        if "_inv" in state and _is_built_in(self):
            given = {name.removeprefix("_"): value for name, value in state.items()}
            kind = type(self)
            kind.__init__(self, **{name: given[name] for name in inspect.signature(kind).parameters})

    @property
    def event_dim(self) -> int:
        """How many trailing axes the transform acts on together: 0 if it is elementwise."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self!r} changes the rank of an event, so read event_dim from its domain or codomain")
        return int(self.domain.event_dim)

    @property
    def inv(self) -> "Transform":
        """The inverse, as a transform."""
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> "Transform":
        """A copy that remembers its last input and output, or with `cache_size=0` one that does not."""
        new = copy.copy(self)
        Transform.__init__(new, cache_size)
        return new

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self._cached_x_y[1] if x is self._cached_x_y[0] else self._call(x)
        if self._cache_size:
            self._cached_x_y = x, y
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        x: Tensor = self._cached_x_y[0] if y is self._cached_x_y[1] else self._inverse(y)
        if self._cache_size:
            self._cached_x_y = x, y
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log(abs(det(dy/dx)))` for each event of `x`, where `y` is `self(x)`."""
        raise NotImplementedError

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the output for an input of this shape."""
        return shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the input for an output of this shape."""
        return shape

    def __eq__(self, other: object) -> bool:
        """Built-in transforms are equal if their parameters are. Any other is equal only to itself."""
        if type(self) is not type(other) or not _is_built_in(self):
            return self is other
        pairs = [(x, vars(other)[name]) for name, x in vars(self).items() if not name.startswith("_")]
        pairs = [(a.event_dim, b.event_dim) if isinstance(a, constraints.Constraint) else (a, b) for a, b in pairs]
        return all(bool(same.all()) if isinstance(same := a == b, Tensor) else same for a, b in pairs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _is_built_in(transform: Transform) -> bool:
    return type(transform).__module__.startswith("numbagrad.")


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.transform, self.bijective = transform, transform.bijective
        self.domain, self.codomain = transform.codomain, transform.domain

    @property
    def inv(self) -> Transform:
        return self.transform

    @property
    def sign(self) -> Tensor | int:
        return self.transform.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self.transform.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self.transform._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.transform(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.transform.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.transform.inverse_shape(shape)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.transform.forward_shape(shape)


def widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    """The constraint over events of at least `event_dim` axes."""
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class ComposeTransform(Transform):
    """Several transforms in turn, from the first of `parts` to the last."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache() if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        if parts:
            needed = gained = 0  # event axes: of the input, and added by the parts so far
            for part in parts:
                needed = max(needed, part.domain.event_dim - gained)
                gained += part.codomain.event_dim - part.domain.event_dim
            self.domain, self.codomain = (
                widened(parts[0].domain, needed),
                widened(parts[-1].codomain, needed + gained),
            )

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> Tensor | int:
        """The product of the parts' signs: 1 where the whole is increasing, and -1 where it is decreasing."""
        return math.prod(part.sign for part in self.parts)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform(self.parts, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        return self.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        values = [*itertools.accumulate(self.parts[:-1], lambda value, part: part(value), initial=x), y]
        batch = x.ndim - self.domain.event_dim
        total = x.new_zeros(x.shape[:batch])
        for part, before, after in zip(self.parts, values, values[1:], strict=False):
            term = part.log_abs_det_jacobian(before, after)
            total = total + sum_rightmost(term, before.ndim - part.domain.event_dim - batch)
        return total

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """Another transform, with `log_abs_det_jacobian` summed over `reinterpreted_batch_ndims` more trailing axes."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = self.parts[0], reinterpreted_batch_ndims
        self.domain = constraints.independent(self.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(self.codomain, reinterpreted_batch_ndims)

    @property
    def inv(self) -> Transform:
        return IndependentTransform(self.base_transform.inv, self.reinterpreted_batch_ndims)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return IndependentTransform(self.base_transform, self.reinterpreted_batch_ndims, cache_size)
