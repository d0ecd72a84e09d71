"""The base class of all layers and models."""

from __future__ import annotations

import builtins
import inspect
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike, memory_format
from numbagrad.core.modes import no_grad
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn.modules.hooks import (
    CALL_HOOKS,
    HOOK_OPTIONS,
    BackwardHooks,
    Hook,
    one_kind,
    run_pre_hooks,
    run_registration_hooks,
)
from numbagrad.nn.modules.members import TABLES, check_new, make_room
from numbagrad.nn.modules.state import STATE_HOOKS, State, _IncompatibleKeys, _WrappedHook  # noqa: F401
from numbagrad.nn.parameter import Buffer
from numbagrad.ops.creation.copying import target_of
from numbagrad.runtime import shortcuts
from numbagrad.utils.hooks import Hooks, RemovableHandle, add_hook

__all__ = ["Module"]

# The hooks of all modules, which run before a module's own. Libraries edit and replace these tables by name, so all
# the code that reads them is in this file.
_global_forward_pre_hooks: Hooks = OrderedDict()
_global_forward_hooks: Hooks = OrderedDict()
_global_forward_hooks_with_kwargs: Hooks = OrderedDict()
_global_forward_hooks_always_called: Hooks = OrderedDict()
_global_backward_pre_hooks: Hooks = OrderedDict()
_global_backward_hooks: Hooks = OrderedDict()
_global_is_full_backward_hook: bool | None = None
_global_parameter_registration_hooks: Hooks = OrderedDict()
_global_buffer_registration_hooks: Hooks = OrderedDict()
_global_module_registration_hooks: Hooks = OrderedDict()
_SHARED_HOOKS = tuple("_global" + name for name in CALL_HOOKS)
_EXTRA_STATE_KEY_SUFFIX = "_extra_state"  # which libraries import
_DEFAULTS = ("_compiled_call_impl", "_call_impl")


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_forward_pre_hook`, for every module."""
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook`, for every module."""
    options = [_global_forward_hooks_with_kwargs] * with_kwargs + [_global_forward_hooks_always_called] * always_call
    return add_hook(_global_forward_hooks, hook, False, *options)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook`, for every module."""
    return add_hook(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_hook`, for every module."""
    return _add_backward_hook(hook, full=True)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_backward_hook`, for every module."""
    return _add_backward_hook(hook, full=False)


def _add_backward_hook(hook: Hook, full: bool) -> RemovableHandle:
    global _global_is_full_backward_hook
    _global_is_full_backward_hook = one_kind(_global_is_full_backward_hook, full)
    return add_hook(_global_backward_hooks, hook)


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, parameter)` sees each parameter that any module is given, and may return another."""
    return add_hook(_global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, buffer)` sees each buffer that any module is given, and may return another."""
    return add_hook(_global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, child)` sees each child that any module is given, and may return another."""
    return add_hook(_global_module_registration_hooks, hook)


def _empty_state() -> dict[str, object]:
    state = {"training": True, "_non_persistent_buffers_set": set(), "_is_full_backward_hook": None}
    return state | {name: {} for name in TABLES} | {n: OrderedDict() for n in CALL_HOOKS + HOOK_OPTIONS + STATE_HOOKS}


def _upgrade(module: Module) -> None:
    """Bring a module that version 0.1 pickled to today's form."""
    attributes = vars(module)
    for name in ("_hooked", *module._parameters, *module._buffers, *module._modules):
        attributes.pop(name, None)  # a class with its own `__getstate__` saved its members twice
    attributes["_is_full_backward_hook"] = True if module._backward_hooks else None
    hooks = module._load_state_dict_pre_hooks
    hooks.update({key: _WrappedHook(hook, module) for key, hook in hooks.items()})


def _missing_forward(self: Module, *args: object, **kwargs: object) -> NoReturn:
    """What the module computes. Every subclass that is called defines it."""
    raise NotImplementedError(f"{type(self).__name__} cannot be called, since it defines no forward method")


class Module(State):
    """The base class of layers and models. Subclass it, call `super().__init__()`, and define `forward`.

    A `Parameter`, `Buffer` or `Module` that is assigned as an attribute is registered, so that `parameters`,
    `state_dict`, `to` and `train` reach it. Call the module itself and not `forward`, or its hooks do not run.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = nn.Parameter(numbagrad.full((2,), 3.0))
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> Scale()(numbagrad.ones(2)).tolist(), list(Scale().state_dict())
    ([3.0, 3.0], ['factor'])
    """

    training: bool
    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Hooks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Hooks
    _forward_hooks_always_called: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None
    forward: Callable[..., Any] = _missing_forward
    call_super_init = False  # whether `__init__` also calls that of the next base class, for mixins
    dump_patches = False
    T_destination = TypeVar("T_destination", bound=dict[str, Any])
    __compiled_as__: ClassVar[Callable[..., Module]]  # how `compile` wraps a module: set by compiled.py
    _compiled_call_impl: Callable[..., Any] | None = None
    __reads__ = (*TABLES, *CALL_HOOKS, *_SHARED_HOOKS, *_DEFAULTS, "forward")  # what the native shortcuts read

    def __init__(self, *args: object, **kwargs: object) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}.__init__() takes no arguments, but got {[*args, *kwargs]}")
        vars(self).update(_empty_state())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        _add_shortcuts(cls)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, as assigning it would. None reserves the name for an optional one, such as a bias."""
        check_new(self, "parameter", name, param, "_parameters", Parameter)
        if param is not None and param.grad_fn is not None:
            raise ValueError(f"the parameter '{name}' must be a leaf, but has a grad_fn: compute it in forward instead")
        hooks = {} if param is None else _global_parameter_registration_hooks
        self._parameters[name] = run_registration_hooks(hooks, self, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained, as the attribute `name`. Only a persistent one goes into `state_dict()`."""
        check_new(self, "buffer", name, tensor, "_buffers", Tensor)
        self._buffers[name] = run_registration_hooks(_global_buffer_registration_hooks, self, name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child, as the attribute `name`."""
        check_new(self, "child module", name, module, "_modules", Module)
        self._modules[name] = run_registration_hooks(_global_module_registration_hooks, self, name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """The same as `add_module`."""
        self.add_module(name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            make_room(self, "parameter", name, value, "_parameters", Parameter)
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in attributes.get("_modules", ()):
            make_room(self, "child module", name, value, "_modules", Module)
            self._modules[name] = run_registration_hooks(_global_module_registration_hooks, self, name, value)
        elif isinstance(value, Tensor) and isinstance(value, Buffer):
            _assign_buffer(self, name, value, value.persistent)
        elif name in attributes.get("_buffers", ()):
            _assign_buffer(self, name, value, name not in self._non_persistent_buffers_set)
        else:
            super().__setattr__(name, value)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each `forward`. It may return new arguments.

        With `with_kwargs`, it is `hook(module, args, kwargs)`, and may return a new pair. `prepend` puts it before the
        module's other hooks. The handle's `remove()` takes it off again.
        """
        return add_hook(self._forward_pre_hooks, hook, prepend, *[self._forward_pre_hooks_with_kwargs] * with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after each `forward`. It may return a new output.

        With `with_kwargs`, `kwargs` follows `args`. `prepend` puts it before the module's other hooks, and with
        `always_call` it runs even if the call raises.

        >>> layer = nn.Identity()
        >>> handle = layer.register_forward_hook(lambda module, args, output: output + 1)
        >>> layer(1)
        2
        >>> handle.remove()
        >>> layer(1)
        1
        """
        options = [self._forward_hooks_with_kwargs] * with_kwargs + [self._forward_hooks_always_called] * always_call
        return add_hook(self._forward_hooks, hook, prepend, *options)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when backward reaches the module's outputs. It may return a new tuple."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when backward has passed through the module.

        Both are tuples, with an entry for each positional input or each output. The hook may return a new `grad_input`.
        """
        self._is_full_backward_hook = one_kind(self._is_full_backward_hook, True)
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older kind of backward hook, which gets the gradients of the last op in `forward`, not the module's."""
        self._is_full_backward_hook = one_kind(self._is_full_backward_hook, False)
        return add_hook(self._backward_hooks, hook)

    def _get_backward_pre_hooks(self) -> list[Hook]:
        return [*_global_backward_pre_hooks.values(), *self._backward_pre_hooks.values()]

    def _get_backward_hooks(self) -> tuple[list[Hook], list[Hook]]:
        """The full hooks, and the older ones."""
        kinds: dict[bool | None, list[Hook]] = {True: [], False: [], None: []}
        kinds[_global_is_full_backward_hook] += _global_backward_hooks.values()
        kinds[self._is_full_backward_hook] += self._backward_hooks.values()
        return kinds[True], kinds[False]

    def _call_impl(self, *args: object, **kwargs: object) -> Any:
        forward, output, called = self.forward, None, set[int]()  # read first: a pre-hook may change the class
        try:
            own, with_kwargs = self._forward_pre_hooks, self._forward_pre_hooks_with_kwargs
            args, kwargs = run_pre_hooks(self, _global_forward_pre_hooks, own, with_kwargs, args, kwargs)
            backward = _hooks_for_backward(self)
            args = backward.watch_inputs(args)
            output = forward(*args, **kwargs)
            for key, hook in _all_forward_hooks(self):
                called.add(key)
                output = _run_hook(self, key, hook, args, kwargs, output)
            return backward.watch_output(output)
        except Exception:
            always = {*_global_forward_hooks_always_called, *self._forward_hooks_always_called} - called
            for key, hook in _all_forward_hooks(self):
                try:
                    output = _run_hook(self, key, hook, args, kwargs, output) if key in always else output
                except Exception as error:  # the first error is the one to raise
                    warnings.warn(f"a forward hook with always_call=True also failed: {error}", stacklevel=2)
            raise

    def _wrapped_call_impl(self, *args: object, **kwargs: object) -> Any:
        return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)

    __call__ = _wrapped_call_impl

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_call_impl"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_empty_state() | vars(self) | state)  # older pickles lack some of the tables
        if "_forward_hooks_always_called" in state and "_is_full_backward_hook" not in state:
            _upgrade(self)

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every descendant. Dropout and batch norm, among others, act on it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train takes True or False, but got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`. It does not turn gradients off: `no_grad` does."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze every parameter, or with False freeze them."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or with `set_to_none=False` fill it with zeros."""
        for parameter in self.parameters():
            grad = parameter._grad
            parameter._grad = None if set_to_none or grad is None else zeroed(grad)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters keep their identity, so optimizers keep working."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self._parameters.values():
                if parameter is not None:
                    _convert(parameter, fn)
        self._buffers.update({name: fn(buffer) for name, buffer in self._buffers.items() if buffer is not None})
        return self

    def to(self, *args: Any, memory_format: memory_format | None = None, **kwargs: Any) -> Self:
        """Convert the parameters and buffers in place. It takes the arguments of `Tensor.to`.

        A dtype must be floating point, and applies only to the tensors that are. `memory_format` applies to those with
        4 or 5 axes. Parameters keep their identity, so an optimizer that holds them keeps working.
        """
        dtype, place = target_of(args, kwargs)
        if dtype and not dtype.is_inexact:
            raise TypeError(f"Module.to converts only to floating-point dtypes, and {dtype} is not one")

        def convert(x: Tensor) -> Tensor:
            x = x.to(place, dtype if x.dtype.is_inexact else None)
            return x.to(memory_format=memory_format) if memory_format is not None and x.ndim in (4, 5) else x

        return self._apply(convert)

    def to_empty(self, *, device: DeviceLike, recurse: bool = True) -> Self:
        """Give every parameter and buffer new, uninitialised memory."""
        return self._apply(lambda x: numbagrad.empty_like(x, device=device), recurse=recurse)

    def cpu(self) -> Self:
        """Return the module, whose tensors are on the CPU already."""
        return self._apply(lambda x: x.cpu())

    def cuda(self, device: DeviceLike = None) -> Self:
        """Raise NotImplementedError: numbagrad runs only on the CPU."""
        return self.to("cuda")

    def share_memory(self) -> Self:
        """Call `share_memory_` on every parameter and buffer."""
        return self._apply(lambda x: x.share_memory_())

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile this module's calls, in place. Its copies are not compiled. See `numbagrad.compile`."""
        self._compiled_call_impl = numbagrad.compile(self._call_impl, *args, **kwargs)

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings to show when the module is printed."""
        return ""

    def __repr__(self) -> str:
        return outline(self, [f"({name}): {child!r}" for name, child in self._modules.items()])

    def double(self) -> Self:
        """Convert every floating-point parameter and buffer to float64, in place."""
        return self._apply(_floats_to(dtypes.float64))

    def half(self) -> Self:
        """Convert every floating-point parameter and buffer to float16, in place."""
        return self._apply(_floats_to(dtypes.float16))

    def bfloat16(self) -> Self:
        """Convert every floating-point parameter and buffer to bfloat16, in place."""
        return self._apply(_floats_to(dtypes.bfloat16))

    def float(self) -> Self:
        """Convert every floating-point parameter and buffer to float32, in place."""
        return self._apply(_floats_to(dtypes.float32))

    def type(self, dst_type: dtypes.dtype | str | builtins.type) -> Self:
        """Convert every parameter and buffer to `dst_type` in place, even those that hold integers."""
        return self._apply(lambda x: x.type(dst_type))


def _assign_buffer(module: Module, name: str, value: Tensor | None, persistent: bool) -> None:
    """Register a buffer that was assigned as an attribute. Older overrides of `register_buffer` lack `persistent`."""
    usual = getattr(module.register_buffer, "__func__", None) is _REGISTER_BUFFER
    if usual or "persistent" in inspect.signature(module.register_buffer).parameters:
        module.register_buffer(name, value, persistent)
    elif persistent:
        module.register_buffer(name, value)
    else:
        raise RuntimeError(f"'{name}' is not persistent, but {type(module).__name__}.register_buffer cannot be told so")


def _all_forward_hooks(module: Module) -> list[tuple[int, Hook]]:
    return [*_global_forward_hooks.items(), *module._forward_hooks.items()]


def _run_hook(
    module: Module, key: int, hook: Hook, args: tuple[object, ...], kwargs: dict[str, object], output: object
) -> object:
    with_kwargs = key in module._forward_hooks_with_kwargs or key in _global_forward_hooks_with_kwargs
    changed = hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)
    return output if changed is None else changed


def _hooks_for_backward(module: Module) -> BackwardHooks:
    before = module._get_backward_pre_hooks() if module._backward_pre_hooks or _global_backward_pre_hooks else []
    after, older = module._get_backward_hooks() if module._backward_hooks or _global_backward_hooks else ([], [])
    return BackwardHooks(module, before, after, older)


def _add_shortcuts(cls: type) -> None:
    """Give the class native attribute lookup and calls, unless it overrides the methods that they stand for."""
    same = {name: getattr(cls, name) is method for name, method in _METHODS.items()}
    shortcuts.install(cls, attributes=same["__getattribute__"] and same["__getattr__"], calls=same["__call__"])


# The methods as defined here, to tell when a subclass overrides one or a library patches it.
_REGISTER_BUFFER = Module.register_buffer
_METHODS = {name: getattr(Module, name) for name in ("__getattribute__", "__getattr__", "__call__")}
shortcuts.describe(Module, TABLES, CALL_HOOKS, _SHARED_HOOKS, _DEFAULTS)
_add_shortcuts(Module)


def outline(module: Module, children: list[str]) -> str:
    """A module's repr, with these lines for its children."""
    settings = module.extra_repr().splitlines()
    if len(settings) <= 1 and not children:
        return f"{module._get_name()}({''.join(settings)})"
    body = "\n".join(settings + children).replace("\n", "\n  ")
    return f"{module._get_name()}(\n  {body}\n)"


def _floats_to(dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    return lambda x: x.to(dtype) if x.dtype.is_floating_point else x


def _convert(parameter: Tensor, fn: Callable[[Tensor], Tensor]) -> None:
    for tensor in (parameter, parameter.grad):
        if tensor is not None and (converted := fn(tensor)) is not tensor:
            tensor.data = converted


def zeroed(grad: Tensor) -> Tensor:
    """A gradient set to zero in place, with no history."""
    return (grad.detach() if grad._requires_grad else grad).zero_()


# `get_type_hints` of an instance would look for these names in its caller's module.
Module.__annotations__ = inspect.get_annotations(Module, eval_str=True)
