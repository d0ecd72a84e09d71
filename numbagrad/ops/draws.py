"""Steps that draw from a generator's state, for planners. Each takes just the words that PyTorch would."""

import math
from collections.abc import Callable
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.layout import layout_following, layout_of
from numbagrad.core.loop import Input, Loop, Store, variables_for
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import Primitive
from numbagrad.core.steps import Ref, Scalar, Scratch
from numbagrad.core.tensor import Tensor
from numbagrad.kernels import vmath
from numbagrad.kernels.expr import Expr, cast, fma, libm, sqrt
from numbagrad.ops.creation import as_dtype
from numbagrad.ops.moves import as_bytes
from numbagrad.runtime.kernel import Kernel

_FILL, _NORMALS, _COIN_FLIPS = Kernel("twister.fill"), Kernel("sampling.normals"), Kernel("sampling.coin_flips")
_FLIPS_AT_ONCE = 1024
_BLOCK = 16  # of normals, in which element i pairs with i + 8


class Sampler:
    """A distribution, from `planner(plan, out, state, *parameters)`, which fills `out`.

    `fill(target, state, *parameters)` works in place, and `new(state, *parameters, shape, dtype)` makes a tensor.
    """

    def __init__(self, planner: Callable[..., object]) -> None:
        self.planner, name = planner, planner.__name__.lstrip("_")
        self.fill: Callable[..., Tensor] = Primitive(self.plan_fill, 0, name).call
        self.new: Callable[..., Tensor] = Primitive(self.plan_new, 2, name).call

    def plan_fill(self, plan: Plan, out: Ref, *operands: Any) -> Ref:
        plan.derive(zero_gradients)
        self.planner(plan, out, *operands)
        return out

    def plan_new(self, plan: Plan, *args: Any) -> Ref:
        *operands, shape, dtype = args
        return self.plan_fill(plan, plan.empty(shape, as_dtype(dtype)), *operands)


def zero_gradients(needs: tuple[bool, ...], grad: Tensor) -> list[Tensor | None]:
    return [grad.new_zeros(()).expand(grad.shape) if need else None for need in needs]


def floating(plan: Plan, out: Ref) -> dtypes.dtype:
    """The dtype to compute in."""
    if not out.dtype.is_floating_point:
        raise NotImplementedError(f'"{plan.name}" not implemented for {out.dtype}')
    return out.dtype.arithmetic


def like(plan: Plan, out: Ref, dtype: dtypes.dtype) -> Ref:
    """A buffer whose elements lie in the order that `out`'s do, which is the order that they are drawn in."""
    return plan.allocate(layout_following(out.shape, dtype, [out.layout]))


def draw_bits(plan: Plan, state: Ref, bits: Ref) -> Ref:
    """Fill a dense buffer: with a word for each int32, or two for each int64."""
    count = bits.layout.span // 4
    flat = Ref(bits.slot, bits.offset, layout_of((count,), dtypes.int32))
    plan.launch(_FILL, state, flat, count, writes=[state, flat], work=0.15 * count)
    return bits


def draw_like(plan: Plan, state: Ref, out: Ref, wide: bool) -> Ref:
    return draw_bits(plan, state, like(plan, out, dtypes.int64 if wide else dtypes.int32))


def joined(pair: Expr) -> Expr:
    """Two words as one number: the first is the high half."""
    return (pair << 32) | ((pair >> 32) & 0xFFFFFFFF)


def unit(bits: Expr) -> Expr:
    """Uniform on [0, 1): a float32 from one word, or a float64 from two."""
    if bits.dtype == "int32":
        return cast(bits & (2**24 - 1), "float32") * 2.0**-24
    return cast(joined(bits) & (2**53 - 1), "float64") * 2.0**-53


def draw_coin_flips(plan: Plan, state: Ref, flips: Ref, p: Scalar) -> Ref:
    """Fill a dense buffer of bools, each true with probability p."""
    scratch, count = Scratch(dtypes.int32, 2 * _FLIPS_AT_ONCE), flips.numel
    out = as_bytes(flips)
    plan.launch(_COIN_FLIPS, state, out, count, p, scratch, _FLIPS_AT_ONCE, writes=[state, out], work=0.3 * count)
    return flips


def draw_normals_singly(plan: Plan, state: Ref, out: Ref) -> Ref:
    normals = like(plan, out, dtypes.float64)
    plan.launch(_NORMALS, state, normals, out.numel, writes=[state, normals], work=15.0 * out.numel)
    return normals


def draw_normals(plan: Plan, state: Ref, out: Ref, mean: Input, std: Input) -> Ref:
    dtype, count = floating(plan, out), out.numel
    if count < _BLOCK or not out.layout.contiguous:
        normals = draw_normals_singly(plan, state, out)
        return plan.loop(out, lambda z, m, s: z * cast(s, z.dtype) + cast(m, z.dtype), normals, mean, std)
    # A last, partial block is made by drawing the final 16 elements again.
    whole = count - count % _BLOCK
    first = count if dtype is out.dtype else whole
    kind = dtypes.int64 if dtype is dtypes.float64 else dtypes.int32
    bits = draw_bits(plan, state, plan.empty((first + _BLOCK * (whole < count),), kind))
    _box_muller(plan, out.view((whole,)), bits, mean, std)
    if whole < count:
        _box_muller(plan, out.view((_BLOCK,), None, count - _BLOCK), bits.narrow(0, first, _BLOCK), mean, std)
    return out


def _box_muller(plan: Plan, out: Ref, bits: Ref, mean: Input, std: Input) -> None:
    shape, strides = (out.numel // _BLOCK, _BLOCK // 2), (_BLOCK, 1)
    inputs = (bits.view(shape, strides), bits.view(shape, strides, _BLOCK // 2), mean, std)
    first, second, centre, scale = variables_for(inputs)
    radius, angle = sqrt(-2 * vmath.log(1 - unit(first))), 2 * math.pi * unit(second)
    values = [fma(radius * libm(f, angle), cast(scale, angle.dtype), cast(centre, angle.dtype)) for f in ("cos", "sin")]
    stores = [Store(out.view(shape, strides, i * _BLOCK // 2), cast(z, out.dtype.name)) for i, z in enumerate(values)]
    plan.steps.append(Loop(shape, inputs, tuple(stores), plan.name))
