"""Transforms that take each part of a tensor through another."""

from collections.abc import Callable, Sequence

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.composition import Transform
from numbagrad.distributions.utils import sum_rightmost


class _Joined(Transform):
    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = [part.with_cache() if cache_size else part for part in tseq], dim
        self.bijective = all(part.bijective for part in self.transforms)

    def _each(self, x: Tensor, apply: Callable[[Transform, Tensor], Tensor]) -> Tensor:
        pairs = zip(self.transforms, self.domain.split(x), strict=True)
        return self.domain.join([apply(*pair) for pair in pairs], self.dim)

    def _call(self, x: Tensor) -> Tensor:
        return self._each(x, lambda transform, part: transform(part))

    def _inverse(self, y: Tensor) -> Tensor:
        return self._each(y, lambda transform, part: transform.inv(part))

    def _stretches(self, x: Tensor, y: Tensor) -> list[Tensor]:
        triples = zip(self.transforms, self.domain.split(x), self.domain.split(y), strict=True)
        return [sum_rightmost(t.log_abs_det_jacobian(a, b), self.event_dim - t.event_dim) for t, a, b in triples]


class CatTransform(_Joined):
    """Cuts `dim` into pieces of these `lengths`, by default 1, and gives each to its own transform."""

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.cat([part.domain for part in self.transforms], dim, lengths)
        self.codomain = constraints.cat([part.codomain for part in self.transforms], dim, lengths)
        self.lengths, self.length = self.domain.lengths, sum(self.domain.lengths)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        parts, axis = self._stretches(x, y), self.dim % x.ndim
        return numbagrad.cat(parts, axis) if axis < x.ndim - self.event_dim else numbagrad.stack(parts).sum(0)


class StackTransform(_Joined):
    """Gives each slice along `dim` to its own transform."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([part.domain for part in self.transforms], dim)
        self.codomain = constraints.stack([part.codomain for part in self.transforms], dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return numbagrad.stack(self._stretches(x, y), self.dim)
