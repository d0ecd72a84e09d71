"""Calling a module that has hooks."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import autograd
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor
from numbagrad.utils.hooks import Hooks, RemovableHandle, add_hook

Hook = Callable[..., Any]
_TABLES = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_backward_pre_hooks",
    "_backward_hooks",
)


class CallHooks:
    """The part of Module that runs hooks around `forward` and its backward pass."""

    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Hooks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Hooks
    _forward_hooks_always_called: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _hooked = False  # whether it ever had a hook: the one thing that a call looks at
    _everywhere: CallHooks  # where `compile` finds the hooks of all modules
    forward: Callable[..., Any]

    def __init__(self) -> None:
        vars(self).update({name: OrderedDict() for name in _TABLES})

    def _add_hook(self, hooks: Hooks, hook: Hook, prepend: bool, *options: Hooks) -> RemovableHandle:
        (CallHooks if self is everywhere else self)._hooked = True
        return add_hook(hooks, hook, prepend, *options)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args)` may return new arguments; with kwargs, `hook(module, args, kwargs)` may return both."""
        return self._add_hook(
            self._forward_pre_hooks, hook, prepend, *[self._forward_pre_hooks_with_kwargs] * with_kwargs
        )

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """`hook(module, args, output)`, or `hook(module, args, kwargs, output)`, may return a new output."""
        options = [self._forward_hooks_with_kwargs] * with_kwargs + [self._forward_hooks_always_called] * always_call
        return self._add_hook(self._forward_hooks, hook, prepend, *options)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_output)` may return a new `grad_output`."""
        return self._add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` may return a new `grad_input`."""
        return self._add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older name. Its hook gets the gradients of the module's inputs, as a full one does."""
        return self.register_full_backward_hook(hook)

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        owners = (everywhere, self)
        pending = [(owner, key, hook) for owner in owners for key, hook in owner._forward_hooks.items()]
        output = None
        try:
            for owner in owners:
                args, kwargs = owner._run_pre_hooks(self, args, kwargs)
            backward = _BackwardHooks(self, owners)
            args = backward.watch_inputs(args)
            output = self.forward(*args, **kwargs)
            while pending:
                owner, key, hook = pending.pop(0)
                output = owner._run_hook(key, hook, self, args, kwargs, output)
            return backward.watch_output(output)
        except Exception:
            for owner, key, hook in pending:
                if key in owner._forward_hooks_always_called:
                    with contextlib.suppress(Exception):  # the first error is the one to report
                        owner._run_hook(key, hook, self, args, kwargs, output)
            raise

    def _run_pre_hooks(self, module: object, args: Any, kwargs: Any) -> tuple[Any, Any]:
        for key, hook in list(self._forward_pre_hooks.items()):
            if key not in self._forward_pre_hooks_with_kwargs:
                if (changed := hook(module, args)) is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
            elif (changed := hook(module, args, kwargs)) is not None:
                if not (isinstance(changed, tuple) and len(changed) == 2):
                    raise RuntimeError(
                        f"forward pre-hook must return None or (new_args, new_kwargs), but got {changed}"
                    )
                args, kwargs = changed
        return args, kwargs

    def _run_hook(self, key: int, hook: Hook, module: object, args: Any, kwargs: Any, output: Any) -> Any:
        with_kwargs = key in self._forward_hooks_with_kwargs
        changed = hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)
        return output if changed is None else changed


everywhere = CallHooks()  # the hooks of all modules, which run before a module's own
CallHooks._everywhere = everywhere


@functools.cache
def _tap() -> Any:
    class BackwardHookFunction(autograd.Function):
        """Passes tensors through, and their gradients through a function."""

        @staticmethod
        def forward(ctx: Any, change: Hook, *tensors: Tensor) -> tuple[Tensor, ...]:
            ctx.change = change
            ctx.set_materialize_grads(False)
            return tuple([tensor.clone() for tensor in tensors])  # copies, which the module may overwrite

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
            return None, *ctx.change(grads)

    return BackwardHookFunction


def _placed(items: Sequence[Any], positions: list[int], values: Sequence[Any]) -> tuple[Any, ...]:
    new = dict(zip(positions, values, strict=True))
    return tuple([new.get(position, item) for position, item in enumerate(items)])


def _tapped(values: tuple[Any, ...], change: Hook) -> tuple[Any, ...]:
    """The values, such that backward calls `change` with a gradient or None for each. Itself, if none has one."""
    positions = [i for i, value in enumerate(values) if isinstance(value, Tensor)]
    nothing = (None,) * len(values)

    def change_present(grads: Sequence[Any]) -> list[Any]:
        changed = change(_placed(nothing, positions, grads))
        return [changed[i] for i in positions]

    if not any(values[i].requires_grad for i in positions):
        return values
    return _placed(values, positions, _tap().apply(change_present, *[values[i] for i in positions]))


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: object, owners: Sequence[CallHooks]) -> None:
        self.module = module
        self.before = [hook for owner in owners for hook in owner._backward_pre_hooks.values()]
        self.after = [hook for owner in owners for hook in owner._backward_hooks.values()]
        self.active = bool(self.before or self.after) and is_grad_enabled()
        self.grad_output: tuple[Any, ...] | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tapped(args, self._leave) if self.active and self.after else args
        self.count, self.reaches_inputs = len(args), tapped is not args
        return tapped

    def watch_output(self, output: Any) -> Any:
        if not self.active:
            return output
        if isinstance(output, tuple):
            return tuple.__new__(type(output), _tapped(output, self._enter))
        return _tapped((output,), self._enter)[0]

    def _enter(self, grad_output: tuple[Any, ...]) -> tuple[Any, ...]:
        self.grad_output = grad_output = self._through(self.before, grad_output)
        if not self.reaches_inputs:
            self._leave((None,) * self.count)
        return grad_output

    def _leave(self, grad_input: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self.grad_output = self.grad_output, None
        return grad_input if grad_output is None else self._through(self.after, grad_input, grad_output)

    def _through(self, hooks: list[Hook], grads: tuple[Any, ...], *others: Any) -> tuple[Any, ...]:
        for hook in hooks:
            if (changed := hook(self.module, grads, *others)) is not None:
                if len(changed) != len(grads):
                    raise RuntimeError(f"a backward hook returned {len(changed)} gradients, but expected {len(grads)}")
                grads = tuple(changed)
        return grads
