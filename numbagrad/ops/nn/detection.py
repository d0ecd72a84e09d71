"""The primitives behind `vision.ops`."""

from typing import NamedTuple

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.runtime.jit.kernel import Kernel

_SUPPRESS = Kernel("nn.detection.suppress")
_ALIGN = {transposed: Kernel("nn.detection.align", transposed=transposed) for transposed in (False, True)}
_BLOCK = 128  # channels


@primitive()
def survivors(plan: Plan, boxes: Ref, threshold: Scalar) -> Ref:
    """Whether each box, of which the best come first, is kept by non-maximum suppression."""
    count = boxes.shape[0]
    sides, kept = plan.copy(boxes.permute(1, 0), boxes.dtype.arithmetic), plan.full((count,), 1, dtypes.uint8)
    plan.launch(_SUPPRESS, sides, kept, count, threshold, writes=[kept], work=0.1 * count * count)
    return kept


class Sampling(NamedTuple):
    scale: float
    samples: int  # along each side of a bin, or at most 0 for as many as it has pixels
    aligned: bool


class _Job(NamedTuple):
    batch: int
    height: int
    width: int
    channels: int
    regions: int
    rows: int
    columns: int
    block: int
    scale: float
    samples: int
    aligned: bool


def _no_image(region: int) -> Exception:
    return IndexError(f"roi_align: box {region} names an image that is not in the batch")


@primitive(settings=3)
def align(plan: Plan, x: Ref, boxes: Ref, shape: Shape, sampling: Sampling, transposed: bool) -> Ref:
    """Pool regions of the images `x` into `shape`. Or, `transposed`, spread pooled values over images of `shape`."""
    plan.name = "roi_align"
    if x.ndim != 4 or boxes.shape[1:] != (5,) or boxes.dtype is not x.dtype or not x.dtype.is_floating_point:
        raise RuntimeError(
            f"roi_align takes 4-d images and Kx5 boxes of one float dtype, not {x.layout} and {boxes.layout}"
        )
    dtype, last = x.dtype.arithmetic, (0, 2, 3, 1)
    given, made = plan.contiguous(x.permute(*last), dtype), plan.full(tuple([shape[i] for i in last]), 0, dtype)
    images, pooled = (made, given) if transposed else (given, made)
    if images.numel and pooled.numel:
        job = _Job(*images.shape, *pooled.shape[:3], _BLOCK, *sampling)  # type: ignore[call-arg,arg-type]
        items = -(-job.channels // _BLOCK) * (1 if transposed else job.regions)
        arguments = images, plan.contiguous(boxes, dtype), pooled, job
        plan.launch(
            _ALIGN[transposed], *arguments, writes=[made], items=items, work=2.0 * pooled.numel, error=_no_image
        )
    plan.save(boxes, shape=x.shape, sampling=sampling, transposed=transposed)
    return plan.copy(made.permute(0, 3, 1, 2), x.dtype)


@reverse_of(align)
def _align_reverse(
    needs: Needs, grad: Tensor, boxes: Tensor, *, shape: Shape, sampling: Sampling, transposed: bool
) -> Gradients:
    return align(grad, boxes, shape, sampling, not transposed) if needs[0] else None, None
