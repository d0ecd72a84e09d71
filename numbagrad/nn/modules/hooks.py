"""Calling a module that has hooks."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import autograd
from numbagrad.autograd import node_hooks
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor
from numbagrad.nn.modules import module as everywhere  # PyTorch's home for the hooks of all modules
from numbagrad.utils.hooks import Hooks, RemovableHandle, add_hook

Hook = Callable[..., Any]
CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
HOOK_OPTIONS = ("_forward_pre_hooks_with_kwargs", "_forward_hooks_with_kwargs", "_forward_hooks_always_called")


class CallHooks:
    """The part of Module that runs hooks around `forward` and its backward pass."""

    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Hooks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Hooks
    _forward_hooks_always_called: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None
    forward: Callable[..., Any]

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args)` may return new arguments. With `with_kwargs`, it takes and returns `kwargs` too."""
        return add_hook(self._forward_pre_hooks, hook, prepend, *[self._forward_pre_hooks_with_kwargs] * with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """`hook(module, args, output)` may return a new output. With `with_kwargs`, `kwargs` follows `args`."""
        options = [self._forward_hooks_with_kwargs] * with_kwargs + [self._forward_hooks_always_called] * always_call
        return add_hook(self._forward_hooks, hook, prepend, *options)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_output)` may return a new `grad_output`."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` may return a new `grad_input`."""
        self._is_full_backward_hook = one_kind(self._is_full_backward_hook, True)
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older kind. Its hook gets the gradients of the last op in `forward`, and not of the module's inputs."""
        self._is_full_backward_hook = one_kind(self._is_full_backward_hook, False)
        return add_hook(self._backward_hooks, hook)

    def _get_backward_pre_hooks(self) -> list[Hook]:
        return [*everywhere._global_backward_pre_hooks.values(), *self._backward_pre_hooks.values()]

    def _get_backward_hooks(self) -> tuple[list[Hook], list[Hook]]:
        """The full hooks, and the older ones."""
        kinds: dict[bool | None, list[Hook]] = {True: [], False: [], None: []}
        kinds[everywhere._global_is_full_backward_hook] += everywhere._global_backward_hooks.values()
        kinds[self._is_full_backward_hook] += self._backward_hooks.values()
        return kinds[True], kinds[False]

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        forward, output, called = self.forward, None, set[int]()  # a pre-hook may change the module's class
        try:
            args, kwargs = _run_pre_hooks(self, args, kwargs)
            backward = _BackwardHooks(self)
            args = backward.watch_inputs(args)
            output = forward(*args, **kwargs)
            for key, hook in _forward_hooks(self):
                called.add(key)
                output = _run_hook(self, key, hook, args, kwargs, output)
            return backward.watch_output(output)
        except Exception:
            always = {*everywhere._global_forward_hooks_always_called, *self._forward_hooks_always_called} - called
            for key, hook in _forward_hooks(self):
                try:
                    output = _run_hook(self, key, hook, args, kwargs, output) if key in always else output
                except Exception as error:  # the first error is the one to raise
                    warnings.warn(f"a forward hook with always_call=True also failed: {error}", stacklevel=2)
            raise


def one_kind(earlier: bool | None, full: bool) -> bool:
    """One table holds either full backward hooks or the older ones."""
    if earlier not in (None, full):
        raise RuntimeError("Cannot use both regular backward hooks and full backward hooks. Please use only one kind.")
    return full


def _forward_hooks(module: CallHooks) -> list[tuple[int, Hook]]:
    return [*everywhere._global_forward_hooks.items(), *module._forward_hooks.items()]


def _run_pre_hooks(module: CallHooks, args: Any, kwargs: Any) -> tuple[Any, Any]:
    for key, hook in [*everywhere._global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()]:
        if key not in module._forward_pre_hooks_with_kwargs:
            if (changed := hook(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        elif (changed := hook(module, args, kwargs)) is not None:
            if not (isinstance(changed, tuple) and len(changed) == 2):
                raise RuntimeError(f"forward pre-hook must return None or (new_args, new_kwargs), but got {changed}")
            args, kwargs = changed
    return args, kwargs


def _run_hook(module: CallHooks, key: int, hook: Hook, args: Any, kwargs: Any, output: Any) -> Any:
    with_kwargs = key in module._forward_hooks_with_kwargs or key in everywhere._global_forward_hooks_with_kwargs
    changed = hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)
    return output if changed is None else changed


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


def _first_tensor(output: Any) -> Tensor:
    while not isinstance(output, Tensor):
        output = next(x for x in output.values() if isinstance(x, Tensor)) if isinstance(output, dict) else output[0]
    return output


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: CallHooks) -> None:
        self.module = module
        before = module._backward_pre_hooks or everywhere._global_backward_pre_hooks
        after = module._backward_hooks or everywhere._global_backward_hooks
        self.before = module._get_backward_pre_hooks() if before else []
        self.after, self.older = module._get_backward_hooks() if after else ([], [])
        self.active = bool(self.before or self.after) and is_grad_enabled()
        self.grad_output: tuple[Any, ...] | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tapped(args, self._leave) if self.active and self.after else args
        self.count, self.reaches_inputs = len(args), tapped is not args
        return tapped

    def watch_output(self, output: Any) -> Any:
        if self.active and isinstance(output, tuple):
            output = tuple.__new__(type(output), _tapped(output, self._enter))
        elif self.active:
            output = _tapped((output,), self._enter)[0]
        if self.older and (node := _first_tensor(output).grad_fn):
            for hook in self.older:
                node_hooks.register_hook(node, functools.partial(hook, self.module))
        return output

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
