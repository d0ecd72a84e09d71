"""Batch normalisation."""

from typing import Any

import numbagrad
from numbagrad import distributed
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.normalization import _Affine

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(_Affine):
    """Parameters for each channel, and the running statistics that evaluation uses."""

    _version = 2  # version 1 had no num_batches_tracked
    _ranks: tuple[int, ...] = ()  # that an input may have
    bias: Parameter
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, shape, kind in (
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), numbagrad.int64),
        ):
            self.register_buffer(
                name, numbagrad.empty(shape, device=device, dtype=kind) if track_running_stats else None
            )
        self._add_parameters((num_features,), device, dtype, weight=affine, bias=affine and bias)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if self._ranks and input._layout.ndim not in self._ranks:
            raise ValueError(f"expected {' or '.join(f'{n}D' for n in self._ranks)} input (got {input.ndim}D input)")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        if self.track_running_stats and (local_metadata.get("version") or 1) < 2:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    """With a momentum of None, the running statistics are the plain average of every batch's."""

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if not self.training and self.running_mean is not None:
            return F.batch_norm(
                input, self.running_mean, self.running_var, self.weight, self.bias, False, 0.0, self.eps
            )
        if not (self.training and self.track_running_stats) or self.num_batches_tracked is None:
            return F.batch_norm(input, None, None, self.weight, self.bias, True, 0.0, self.eps)
        batches = self.num_batches_tracked.add_(1)
        momentum = 1 / batches.double() if self.momentum is None else self.momentum
        return F.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, True, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of (N, C) or (N, C, L) across the batch, then scales and shifts it."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of (N, C, H, W) across the batch, then scales and shifts it."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardises each channel of (N, C, D, H, W) across the batch, then scales and shifts it."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch norm of any rank. As in PyTorch, sharing statistics among several processes needs GPUs."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, process_group: Any = None, device: Any = None, dtype: Any = None, *,
        bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"expected at least 2D input (got {input.ndim}D input)")
        if self.training and distributed.is_initialized() and distributed.get_world_size(self.process_group) > 1:
            raise ValueError("SyncBatchNorm cannot train in several processes on the CPU: use BatchNorm")

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module with each of its batch norms replaced by one of these, on the same tensors."""
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(module.num_features, *settings, process_group).train(module.training)
            converted._parameters.update(module._parameters)
            converted._buffers.update(module._buffers)
        for name, child in module.named_children():
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted
