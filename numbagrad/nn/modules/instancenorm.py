"""Instance normalisation."""

from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional as F
from numbagrad.nn.modules.batchnorm import _NormBase
from numbagrad.nn.modules.utils import check_rank

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _get_no_batch_dim(self) -> int:
        """The rank of one sample."""
        raise NotImplementedError

    def _check_input_dim(self, input: Tensor) -> None:
        check_rank(input, rank := self._get_no_batch_dim(), rank + 1)

    def _handle_no_batch_input(self, input: Tensor) -> Tensor:
        return self._apply_instance_norm(input.unsqueeze(0)).squeeze(0)

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        own = self.training or not self.track_running_stats
        return F.instance_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, own, self.momentum or 0.0, self.eps
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        rank = self._get_no_batch_dim()
        if self.affine and input.shape[-rank] != self.num_features:
            raise ValueError(f"expected {self.num_features} channels, but got an input of shape {list(input.shape)}")
        return self._handle_no_batch_input(input) if input.ndim == rank else self._apply_instance_norm(input)


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sample of (N, C, L) or (C, L), over L. See `InstanceNorm2d`."""

    def _get_no_batch_dim(self) -> int:
        return 2


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each sample of (N, C, H, W) or (C, H, W), with C = `num_features`.

        output = (input - mean) / sqrt(variance + eps) * weight + bias

    The mean and the biased variance are over H and W. `weight` and `bias` are (C,), and exist only with `affine`. With
    `track_running_stats`, training moves `running_mean` and `running_var` a fraction `momentum` of the way to the
    average of the samples' statistics, and evaluation uses those.
    """

    def _get_no_batch_dim(self) -> int:
        return 3


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each sample of (N, C, D, H, W) or (C, D, H, W). See `InstanceNorm2d`."""

    def _get_no_batch_dim(self) -> int:
        return 4
