"""The operators that the real torchvision loads from its compiled libraries. Importing this defines them."""

import inspect
from collections.abc import Callable

from numbagrad.core.tensor import Tensor
from numbagrad.library.operators import declare
from numbagrad.ops.nn import detection
from numbagrad.vision import io, ops

# Its Python registers rules for these too. Calling one raises by name.
_WITHOUT_KERNELS = """qnms qroi_align roi_pool ps_roi_pool ps_roi_align deform_conv2d box_iou_rotated _roi_pool_backward
    _ps_roi_pool_backward _ps_roi_align_backward _deform_conv2d_backward"""


def _roi_align(x: Tensor, boxes: Tensor, scale: float, rows: int, columns: int, samples: int, aligned: bool) -> Tensor:
    return ops.roi_align(x, boxes, (rows, columns), scale, samples, aligned)


def _roi_align_backward(grad: Tensor, boxes: Tensor, scale: float, rows: int, columns: int, *rest: int) -> Tensor:
    *shape, samples, aligned = rest
    return detection.align(grad, boxes, shape, detection.Sampling(float(scale), samples, bool(aligned)), True)


_KERNELS: dict[str, Callable[..., object]] = {
    "torchvision::nms": ops.nms,
    "torchvision::roi_align": _roi_align,
    "torchvision::_roi_align_backward": _roi_align_backward,
    "torchvision::_cuda_version": lambda: -1,
    **{f"image::decode_{kind}": io.decode_image for kind in ("image", "png", "jpeg", "gif", "webp")},
    **{f"image::{each.__name__}": each for each in (io.read_file, io.write_file, io.encode_png, io.encode_jpeg)},
}
for _name, _kernel in _KERNELS.items():
    declare(_name, inspect.signature(_kernel)).kernels["CPU"] = _kernel
for _name in _WITHOUT_KERNELS.split():
    declare(f"torchvision::{_name}", inspect.signature(lambda *args: None))
