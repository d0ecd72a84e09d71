"""Saving a module's tensors to a dict, and loading them from one."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn.modules.members import Members
from numbagrad.nn.parameter import is_lazy
from numbagrad.utils.hooks import Hooks, RemovableHandle, add_hook

_EXTRA = "_extra_state"
STATE_HOOKS = (
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


class _IncompatibleKeys(NamedTuple):
    """What `load_state_dict` returns: the names that the dict lacked, and those that the module lacks."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class _WrappedHook:
    """A load pre-hook, which may be passed its module first. The reference is weak, to avoid a cycle."""

    def __init__(self, hook: Callable[..., object], module: object = None) -> None:
        functools.update_wrapper(self, hook, updated=())
        self.__setstate__({"hook": hook, "with_module": module is not None, "module": module})

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.hook(_alive(self.module), *args, **kwargs) if self.with_module else self.hook(*args, **kwargs)

    def __getstate__(self) -> dict[str, object]:
        state = {"hook": self.hook, "with_module": self.with_module}
        return state | {"module": _alive(self.module)} if self.with_module else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook, self.with_module = state["hook"], state["with_module"]
        if self.with_module:
            self.module = weakref.ref(state["module"])


def _alive(reference: weakref.ref[object]) -> object:
    if (module := reference()) is None:
        raise RuntimeError("the module that this hook was registered on has been freed")
    return module


def _without_module(hook: Callable[..., object], module: object, *arguments: object) -> None:
    """Call a hook without its first argument. It is here because pickles of version 0.1 name it."""
    hook(*arguments)


class State(Members):
    """The part of Module that makes and loads state dicts."""

    _version = 1  # saved in a state dict's metadata, so that a class can load its older layouts
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep more than tensors in the state dict."""
        raise RuntimeError(f"{type(self).__name__} has no extra state")

    def set_extra_state(self, state: Any) -> None:
        """Restore what `get_extra_state` returned. `load_state_dict` calls it, if a subclass overrides it."""
        raise RuntimeError(f"{type(self).__name__} has no extra state")

    def register_state_dict_pre_hook(self, hook: Callable[..., object]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` adds this module's entries."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., object]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after `state_dict`, to edit the dict in place."""
        with contextlib.suppress(AttributeError):  # a bound method cannot be given attributes
            hook._from_public_api = True  # type: ignore[attr-defined]
        return add_hook(self._state_dict_hooks, hook)

    def _register_state_dict_hook(self, hook: Callable[..., object]) -> RemovableHandle:
        """The older form, whose hook may return another dict."""
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., object]) -> RemovableHandle:
        """Call a hook before this module's entries are loaded. It may edit the dict, which is a copy.

        Its arguments are `module`, `state_dict`, `prefix`, `local_metadata`, `strict`, `missing_keys`,
        `unexpected_keys` and `error_msgs`.
        """
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., object], with_module: bool = False
    ) -> RemovableHandle:
        """The older form, whose hook by default does not get the module."""
        return add_hook(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Callable[..., object]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once the module and its children are loaded. It may edit the keys."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in _persistent(self).items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if type(self).get_extra_state is not State.get_extra_state:
            destination[prefix + _EXTRA] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share the module's memory.

        They are detached, unless `keep_vars`. Names start with `prefix`, and go into `destination` if it is given.

        >>> list(nn.BatchNorm1d(2).state_dict())
        ['weight', 'bias', 'running_mean', 'running_var', 'num_batches_tracked']
        """
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (changed := hook(self, destination, prefix, metadata)) is not None:
                if getattr(hook, "_from_public_api", False):
                    raise RuntimeError("a state_dict post-hook must edit the dict in place, and return None")
                destination = changed
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors, and not its children's."""
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own = list(_persistent(self)) + [_EXTRA] * (type(self).set_extra_state is not State.set_extra_state)
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name in own:
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] * strict
            elif name == _EXTRA:
                self.set_extra_state(state_dict[key])
            elif problem := _load_tensor(self, name, key, state_dict[key], assign):
                error_msgs.append(problem)
        for key in state_dict if strict else ():
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and name not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy tensors into the parameters and buffers by name. With `assign`, take the tensors themselves.

        With `strict`, a missing or unexpected name raises. Otherwise they are returned, as `missing_keys` and
        `unexpected_keys`. A wrong shape always raises.

        >>> nn.Linear(2, 1).load_state_dict({"weight": numbagrad.ones(1, 2)}, strict=False).missing_keys
        ['bias']
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict takes a mapping of names to tensors, but got {type(state_dict).__name__}")
        metadata = getattr(state_dict, "_metadata", None) or {}
        keys, errors = _IncompatibleKeys([], []), list[str]()

        def load(module: State, entries: dict[str, object], prefix: str) -> None:
            local = {**metadata.get(prefix[:-1], {}), **({"assign_to_params_buffers": True} if assign else {})}
            module._load_from_state_dict(entries, prefix, local, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    inner = f"{prefix}{name}."
                    load(child, {key: value for key, value in entries.items() if key.startswith(inner)}, inner)
            for hook in module._load_state_dict_post_hooks.values():
                if hook(module, keys) is not None:
                    raise AssertionError("a load_state_dict post-hook must edit the keys in place, and return None")

        own: Any = OrderedDict(state_dict)  # a copy, since hooks may edit it
        if metadata:
            own._metadata = metadata
        load(self, own, "")
        for kind, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and names:
                errors.insert(0, f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names) + ". ")
        if errors:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors]))
        return keys


def _persistent(module: State) -> dict[str, Tensor]:
    skipped = module._non_persistent_buffers_set
    buffers = {name: buffer for name, buffer in module._buffers.items() if name not in skipped}
    return {name: tensor for name, tensor in {**module._parameters, **buffers}.items() if tensor is not None}


def _load_tensor(module: State, name: str, key: str, value: object, assign: bool) -> str | None:
    """Returns what is wrong with the value, if anything."""
    target = module._parameters[name] if name in module._parameters else module._buffers[name]
    if not isinstance(value, Tensor):
        return f"the entry for {key} must be a tensor, but is a {type(value).__name__}"
    if value._layout.shape == (1,) and not target.ndim:
        value = value.view(())
    if value._layout.shape != target._layout.shape:
        return f"size mismatch for {key}: copying a param with shape {value.shape} cannot fill one of {target.shape}"
    if not assign:
        target.detach().copy_(value.detach() if value._requires_grad else value)
    elif isinstance(target, Parameter):
        kept = value if isinstance(value, Parameter) else Parameter(value, False)
        setattr(module, name, kept.requires_grad_(target.requires_grad))
    else:
        setattr(module, name, value)
    return None
