"""Forward mode with dual tensors. `func.jvp` is the same thing as one call."""

from typing import NamedTuple

from numbagrad.autograd.forward_mode import Level, levels
from numbagrad.core.tensor import Tensor


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


class dual_level(Level):  # noqa: N801
    """Dual tensors keep their tangents until this block ends."""


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A copy of `tensor` that carries `tangent` through every op."""
    if not (active := levels()):
        raise RuntimeError("Trying to create a dual Tensor but no level exists: enter dual_level() first")
    return active[-1 if level is None else level].dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """A dual tensor's value, and its tangent or None."""
    if not (active := levels()):
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(*active[-1 if level is None else level].split(tensor))
