"""Steps that draw from a generator's state, for planners. Each advances the stream as far as PyTorch does."""

from collections.abc import Callable

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape, layout_following, layout_of
from numbagrad.core.plans.loop import Immediate
from numbagrad.core.plans.plan import Operand, Plan
from numbagrad.core.plans.primitive import Primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar, Scratch
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.factories import DTypeLike, as_dtype
from numbagrad.ops.indexing.moves import as_bytes
from numbagrad.runtime.jit.kernel import Kernel

_FILL, _NORMALS, _COIN_FLIPS = (
    Kernel("random.mersenne_twister.fill"),
    Kernel("random.distributions.normals"),
    Kernel("random.distributions.coin_flips"),
)
_BOX_MULLER = Kernel("random.distributions.box_muller")
_FLIPS_AT_ONCE, _BLOCKS_AT_ONCE = 1024, 32
_BLOCK = 16  # normals are made in blocks of this many, in which elements i and i + 8 are one Box-Muller pair


class Sampler:
    """A distribution, from `planner(plan, out, state, *parameters)`, which fills `out`.

    `fill(target, state, *parameters)` works in place, and `new(state, *parameters, shape, dtype)` makes a tensor.
    """

    def __init__(self, planner: Callable[..., object]) -> None:
        self.planner, name = planner, planner.__name__.lstrip("_")
        self.fill: Callable[..., Tensor] = Primitive(self.plan_fill, 0, name).call
        self.new: Callable[..., Tensor] = Primitive(self.plan_new, 2, name).call
        reverse_of(self.fill, self.new)(zero_gradients)

    def plan_fill(self, plan: Plan, out: Ref, *operands: Operand) -> Ref:
        if out.dtype.is_complex and plan.name not in ("uniform", "normal"):
            raise NotImplementedError(f"{plan.name} is not implemented for {out.dtype}")
        self.planner(plan, out, *operands)
        return out

    def plan_new(self, plan: Plan, *args: *tuple[*tuple[Ref | Scalar, ...], Shape, DTypeLike]) -> Ref:
        *operands, shape, dtype = args
        return self.plan_fill(plan, plan.empty(shape, as_dtype(dtype)), *operands)


def zero_gradients(needs: Needs, grad: Tensor) -> Gradients:
    """The rule of a draw that does not vary smoothly with its parameters, nor with the values that it overwrites."""
    return [grad.new_zeros(()).expand(grad.shape) if need else None for need in needs]


def floating(plan: Plan, out: Ref) -> dtypes.dtype:
    """The dtype in which to compute `out`, which must hold floats."""
    if not out.dtype.is_floating_point:
        raise NotImplementedError(f"{plan.name} is not implemented for {out.dtype}: it needs a floating-point dtype")
    return out.dtype.arithmetic


def like(plan: Plan, out: Ref, dtype: dtypes.dtype) -> Ref:
    """A buffer whose elements lie in the order that `out`'s do, which is the order that they are drawn in."""
    return plan.allocate(layout_following(out.shape, dtype, [out.layout]))


def draw_bits(plan: Plan, state: Ref, bits: Ref) -> Ref:
    """Fill a dense buffer with random bits: one 32-bit word of the stream for each int32, or two for each int64."""
    count = bits.layout.span // 4
    flat = Ref(bits.slot, bits.offset, layout_of((count,), dtypes.int32))
    plan.launch(_FILL, state, flat, count, writes=[state, flat], work=0.15 * count, exclusive=True)
    return bits


def draw_like(plan: Plan, state: Ref, out: Ref, wide: bool) -> Ref:
    """Random bits for each element of `out`: 64 if `wide`, and otherwise 32."""
    return draw_bits(plan, state, like(plan, out, dtypes.int64 if wide else dtypes.int32))


def draw_coin_flips(plan: Plan, state: Ref, flips: Ref, p: Scalar) -> Ref:
    """Fill a dense buffer of bools, each true with probability p."""
    scratch, count = Scratch(dtypes.int32, 2 * _FLIPS_AT_ONCE), flips.numel
    out = as_bytes(flips)
    plan.launch(
        _COIN_FLIPS,
        state,
        out,
        count,
        p,
        scratch,
        _FLIPS_AT_ONCE,
        writes=[state, out],
        work=0.3 * count,
        exclusive=True,
    )
    return flips


def draw_normals_singly(plan: Plan, state: Ref, out: Ref) -> Ref:
    """Standard normals in float64 for each element of `out`. They come in pairs, and the state keeps a spare one."""
    normals = like(plan, out, dtypes.float64)
    plan.launch(_NORMALS, state, normals, out.numel, writes=[state, normals], work=15.0 * out.numel, exclusive=True)
    return normals


def draw_normals(plan: Plan, state: Ref, out: Ref, mean: Scalar | float, std: Scalar | float) -> Ref:
    """Fill `out` with normal draws: in blocks if it is contiguous and large enough, as in PyTorch's stream."""
    dtype, count = floating(plan, out), out.numel
    if count < _BLOCK or not out.layout.contiguous:
        parameters = [x if isinstance(x, Scalar) else Immediate(x, float) for x in (mean, std)]
        return plan.loop(out, lambda z, mean, std: z * std + mean, draw_normals_singly(plan, state, out), *parameters)
    # A last, partial block is made by drawing the final 16 elements again.
    whole = count - count % _BLOCK
    first = count if dtype is out.dtype else whole
    kind = dtypes.int64 if dtype is dtypes.float64 else dtypes.int32
    bits = draw_bits(plan, state, plan.empty((first + _BLOCK * (whole < count),), kind))
    normals = out if dtype is out.dtype else plan.empty(out.shape, dtype)
    _box_muller(plan, normals.view((whole,)), bits, mean, std)
    if whole < count:
        _box_muller(plan, normals.view((_BLOCK,), None, count - _BLOCK), bits.narrow(0, first, _BLOCK), mean, std)
    return out if normals is out else plan.assign(out, normals)


def _box_muller(plan: Plan, out: Ref, bits: Ref, mean: Scalar | float, std: Scalar | float) -> None:
    scratch = Scratch(bits.dtype, _BLOCK * _BLOCKS_AT_ONCE), Scratch(out.dtype, _BLOCK * _BLOCKS_AT_ONCE)
    arguments = (out, bits, mean, std, *scratch, _BLOCKS_AT_ONCE)
    plan.launch(_BOX_MULLER, *arguments, writes=[out], items=out.numel // _BLOCK, work=0.1 * out.layout.span)
