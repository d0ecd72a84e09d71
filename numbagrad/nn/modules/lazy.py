"""Layers that take the size of their input from the first one that they see."""

from typing import Any, ClassVar

from numbagrad.core.tensor import Tensor
from numbagrad.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from numbagrad.nn.modules.conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from numbagrad.nn.modules.linear import Linear
from numbagrad.nn.modules.module import Module
from numbagrad.nn.parameter import Parameter, UninitializedParameter
from numbagrad.random import fork_rng

__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d",
    "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d", "LazyLinear",
]  # fmt: skip


class _Lazy(Module):
    """It starts as its layer with a size of 0, and then turns into the ordinary class.

    Its parameters keep their identity, so an optimizer may be made first.
    """

    _size_name: ClassVar[str]
    _input_axis: ClassVar[int]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        start: Any = super().__init__
        with fork_rng():
            start(0, *args, **kwargs)
        self._arguments = args, kwargs
        for parameter in self.parameters():
            parameter.__class__ = UninitializedParameter

    def has_uninitialized_params(self) -> bool:
        return True

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        self._materialise(input.shape[self._input_axis])
        return self.forward(input, *args, **kwargs)

    def _materialise(self, size: int) -> None:
        ordinary: Any = next(cls for cls in type(self).__mro__ if not issubclass(cls, _Lazy))
        args, kwargs = vars(self).pop("_arguments")
        complete = ordinary(size, *args, **kwargs)
        for name, tensor in self.state_dict(keep_vars=True).items():
            tensor.data = getattr(complete, name).to(tensor.dtype)
        for parameter in self.parameters():
            parameter.__class__ = Parameter
        setattr(self, self._size_name, size)
        self.__class__ = ordinary

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        saved = state_dict.get(prefix + "weight", state_dict.get(prefix + "running_mean"))
        if saved is None or not saved.numel():
            return super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        with fork_rng():
            inputs_first = saved.ndim == 1 or getattr(self, "transposed", False)
            self._materialise(len(saved) if inputs_first else saved.shape[1] * getattr(self, "groups", 1))
        return self._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LazyLinear(_Lazy, Linear):
    _size_name, _input_axis = "in_features", -1


class LazyConv1d(_Lazy, Conv1d):
    _size_name, _input_axis = "in_channels", -2


class LazyConv2d(_Lazy, Conv2d):
    _size_name, _input_axis = "in_channels", -3


class LazyConv3d(_Lazy, Conv3d):
    _size_name, _input_axis = "in_channels", -4


class LazyConvTranspose1d(_Lazy, ConvTranspose1d):
    _size_name, _input_axis = "in_channels", -2


class LazyConvTranspose2d(_Lazy, ConvTranspose2d):
    _size_name, _input_axis = "in_channels", -3


class LazyConvTranspose3d(_Lazy, ConvTranspose3d):
    _size_name, _input_axis = "in_channels", -4


class LazyBatchNorm1d(_Lazy, BatchNorm1d):
    _size_name, _input_axis = "num_features", 1


class LazyBatchNorm2d(_Lazy, BatchNorm2d):
    _size_name, _input_axis = "num_features", 1


class LazyBatchNorm3d(_Lazy, BatchNorm3d):
    _size_name, _input_axis = "num_features", 1
