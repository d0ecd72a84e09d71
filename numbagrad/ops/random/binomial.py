"""Binomial draws."""

from numbagrad.core import dtypes
from numbagrad.core.layout import broadcast_shapes
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.random.generator import Generator, state_of
from numbagrad.ops.registry import op
from numbagrad.runtime.jit.kernel import Kernel

_BINOMIALS = Kernel("random.binomial.binomials")


@primitive()
def _binomial(plan: Plan, count: Ref, prob: Ref, state: Ref) -> Ref:
    if not (count.dtype.is_floating_point and prob.dtype.is_floating_point):
        raise ValueError(f"binomial needs floats for count and prob, but got {count.dtype} and {prob.dtype}")
    out = plan.empty(broadcast_shapes(count.shape, prob.shape), dtypes.float64)
    inputs = [plan.contiguous(x.expand(out.shape), dtypes.float64) for x in (count, prob)]
    plan.launch(_BINOMIALS, state, out, *inputs, out.numel, writes=[state, out], work=50.0 * out.numel, exclusive=True)
    return plan.contiguous(out, count.dtype)


@op(method=False)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The number of successes in `count` trials that each succeed with probability `prob`.

    Both are floating-point tensors, and broadcast together. The result has the dtype of `count`, and no gradient.
    """
    return _binomial(count.detach(), prob.detach(), state_of(generator))
