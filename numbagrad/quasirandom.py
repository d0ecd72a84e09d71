"""Low-discrepancy sequences. They need SciPy, for Joe and Kuo's direction numbers."""

from typing import Self

import numpy as np

import numbagrad
from numbagrad.compat import module_paths
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.extras import needing
from numbagrad.ops.registry import write_out

__all__ = ["SobolEngine"]


class SobolEngine:
    """Points that fill the unit cube more evenly than random ones. `scramble` mixes their bits, as PyTorch's does.

    >>> numbagrad.quasirandom.SobolEngine(2).draw(3).tolist()
    [[0.0, 0.0], [0.5, 0.5], [0.75, 0.25]]
    """

    MAXBIT, MAXDIM = 30, 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"a Sobol sequence has 1 to {self.MAXDIM} dimensions, not {dimension}")
        with needing("scipy", "SobolEngine"):
            from scipy.stats import qmc
        self.dimension, self.scramble, self.seed, self.num_generated = dimension, scramble, seed, 0
        self._directions = qmc.Sobol(dimension, scramble=False, bits=self.MAXBIT)._sv.astype(np.int64)
        self._shift = np.zeros(dimension, np.int64)
        if scramble:
            self._mix(None if seed is None else numbagrad.Generator().manual_seed(seed))

    def _mix(self, generator: numbagrad.Generator | None) -> None:
        """Shift by random bits, and multiply each direction's bits by a random triangle, modulo 2."""
        count, places = self.MAXBIT, np.arange(self.MAXBIT)
        self._shift = numbagrad.randint(2, (self.dimension, count), generator=generator).numpy() @ (1 << places)
        triangles = numbagrad.randint(2, (self.dimension, count, count), generator=generator).tril(-1).numpy()
        bits = self._directions[:, None, :] >> places[::-1, None] & 1
        self._directions = (1 << places[::-1]) @ ((triangles @ bits + bits) & 1)

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
        """The next n points, as rows."""
        first = self.num_generated
        if first + n > 1 << self.MAXBIT:
            raise ValueError(f"a Sobol sequence has only 2 ** {self.MAXBIT} points")
        # In the order of the Gray code, a point differs from the one before by the direction of its lowest set bit.
        index = np.arange(first, first + n)
        steps = self._directions.T[np.bitwise_count(index ^ (index - 1)) - 1]
        is_set = ((first ^ first >> 1) >> np.arange(self.MAXBIT) & 1).astype(bool)
        steps[:1] = self._shift ^ np.bitwise_xor.reduce(self._directions[:, is_set], axis=1)
        points = numbagrad.from_numpy(np.bitwise_xor.accumulate(steps) / 2**self.MAXBIT)
        self.num_generated += n
        points = points.to(dtype or dtypes.get_default_dtype())
        return points if out is None else write_out(points, out)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
        """The next 2 ** m points. The total so far must come to a power of 2, as only then are they balanced."""
        if (total := self.num_generated + 2**m).bit_count() != 1:
            raise ValueError(f"that would make {total} points, which is no power of 2: use draw()")
        return self.draw(2**m, out, dtype)

    def fast_forward(self, n: int) -> Self:
        """Skip n points."""
        self.num_generated += n
        return self

    def reset(self) -> Self:
        """Go back to the first point."""
        self.num_generated = 0
        return self


module_paths.publish(__name__)
