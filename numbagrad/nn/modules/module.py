"""The base class of all layers and models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.modes import no_grad
from numbagrad.core.tensor import Tensor
from numbagrad.nn.modules.hooks import CallHooks, everywhere
from numbagrad.nn.modules.state import State

__all__ = ["Module"]

register_module_forward_pre_hook = everywhere.register_forward_pre_hook
register_module_forward_hook = everywhere.register_forward_hook
register_module_full_backward_pre_hook = everywhere.register_full_backward_pre_hook
register_module_full_backward_hook = everywhere.register_full_backward_hook


def _missing_forward(self: Module, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')


class Module(State, CallHooks):
    """Subclass it and define `forward`. Parameters and modules that are assigned as attributes are registered."""

    training: bool
    forward: Callable[..., Any] = _missing_forward

    def __init__(self) -> None:
        State.__init__(self)
        CallHooks.__init__(self)
        vars(self)["training"] = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooked:
            return self._call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs) if kwargs else self.forward(*args)

    _call_impl = __call__

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._forward_pre_hooks or self._forward_hooks:  # PyTorch's pickles have hooks without the flag
            self._hooked = True

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"training mode is expected to be boolean, but got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            grad = parameter._grad
            parameter._grad = None if set_to_none or grad is None else zeroed(grad)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters keep their identity, so optimizers keep working."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self._parameters.values():
                if parameter is not None and (converted := fn(parameter)) is not parameter:
                    parameter.data = converted
                    parameter.grad = None if parameter.grad is None else fn(parameter.grad)
        buffers = self._table("_buffers")
        buffers.update({name: fn(buffer) for name, buffer in buffers.items() if buffer is not None})
        return self

    def to(self, *args: Any, memory_format: Any = None, **kwargs: Any) -> Self:
        """Takes what `Tensor.to` does. A dtype applies only to the tensors that are floating point."""
        probe = numbagrad.empty(0, dtype=dtypes.bool)
        dtype = probe.to(*args, **kwargs).dtype  # also refuses other devices
        if dtype is not dtypes.bool and not dtype.is_floating_point:
            raise TypeError(f"nn.Module.to only accepts floating point dtypes, but got desired dtype={dtype}")
        if memory_format is not None:
            self._apply(lambda x: x.to(memory_format=memory_format) if x.ndim == 4 else x)
        return self if dtype is dtypes.bool else self._apply(lambda x: x.to(dtype) if x.dtype.is_floating_point else x)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        return self._apply(lambda x: numbagrad.empty_like(x, device=device), recurse)

    def cpu(self) -> Self:
        return self

    def cuda(self, device: Any = None) -> Self:
        return self.to("cuda")

    def share_memory(self) -> Self:
        return self._apply(lambda x: x.share_memory_())

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile `forward` in place. See `numbagrad.compile`."""
        self.forward = numbagrad.compile(self.forward, *args, **kwargs)

    def _compiled_as(self, compiled: Callable[..., Any]) -> Module:
        from numbagrad.nn.modules.compiled import OptimizedModule  # which is a Module itself

        return OptimizedModule(self, compiled)

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings to show when the module is printed."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._child_lines()
        if len(settings) <= 1 and not children:
            return f"{self._get_name()}({''.join(settings)})"
        body = "\n".join(settings + children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda x: x.type(dst_type))


def zeroed(grad: Tensor) -> Tensor:
    """A gradient set to zero in place, with no history."""
    return (grad.detach() if grad._requires_grad else grad).zero_()
