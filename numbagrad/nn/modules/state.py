"""Saving a module's tensors to a dict, and loading them from one."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn.modules.members import Members
from numbagrad.utils.hooks import Hooks, RemovableHandle, add_hook

_EXTRA = "_extra_state"
_TABLES = ("_state_dict_pre_hooks", "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks")


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _without_module(hook: Callable[..., Any], module: object, *arguments: Any) -> None:
    hook(*arguments)


class State(Members):
    """The part of Module that makes and loads state dicts."""

    _version = 1  # of the class's layout in a state dict
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def __init__(self) -> None:
        Members.__init__(self)
        vars(self).update({name: OrderedDict() for name in _TABLES})

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep more than tensors in the state dict."""
        raise RuntimeError(f"{type(self).__name__} has no extra state")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{type(self).__name__} has no extra state")

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`hook(module, prefix, keep_vars)`"""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata)`"""
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`hook(module, *arguments)`, with the arguments of `_load_from_state_dict`."""
        return add_hook(self._load_state_dict_pre_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        """The older form, whose hook by default does not get the module."""
        return self.register_load_state_dict_pre_hook(hook if with_module else functools.partial(_without_module, hook))

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`hook(module, incompatible_keys)`"""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _persistent(self) -> dict[str, Tensor]:
        members, skipped = {**self._parameters, **self._buffers}, self._non_persistent_buffers_set
        return {name: tensor for name, tensor in members.items() if tensor is not None and name not in skipped}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._persistent().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if type(self).get_extra_state is not State.get_extra_state:
            destination[prefix + _EXTRA] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share the module's memory."""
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
            hook(self, destination, prefix, metadata)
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
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own = list(self._persistent()) + [_EXTRA] * (type(self).set_extra_state is not State.set_extra_state)
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name in own:
            key = prefix + name
            if key not in state_dict:
                missing_keys.append(key)
            elif name == _EXTRA:
                self.set_extra_state(state_dict[key])
            elif problem := self._load_tensor(name, key, state_dict[key], assign):
                error_msgs.append(problem)
        for key in state_dict:
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and name not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def _load_tensor(self, name: str, key: str, value: Any, assign: bool) -> str | None:
        """Returns what is wrong with the value, if anything."""
        target = self._parameters[name] if name in self._parameters else self._buffers[name]
        if not isinstance(value, Tensor):
            return f'While copying the parameter named "{key}", expected a Tensor but received {type(value)}'
        if value._layout.shape == (1,) and not target.ndim:
            value = value.view(())
        if value._layout.shape != target._layout.shape:
            return (
                f"size mismatch for {key}: copying a param with shape {value.shape} from checkpoint, "
                f"the shape in current model is {target.shape}."
            )
        if assign:
            setattr(self, name, Parameter(value, target.requires_grad) if isinstance(target, Parameter) else value)
        else:
            target.detach().copy_(value.detach() if value._requires_grad else value)
        return None

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy tensors in by name, or with `assign` take the tensors themselves. `strict` wants exactly our names."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict)}.")
        metadata = getattr(state_dict, "_metadata", {})
        keys, errors = _IncompatibleKeys([], []), list[str]()

        def load(module: State, entries: dict[str, Any], prefix: str) -> None:
            local = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            module._load_from_state_dict(entries, prefix, local, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    inner = f"{prefix}{name}."
                    load(child, {key: value for key, value in entries.items() if key.startswith(inner)}, inner)
            for hook in module._load_state_dict_post_hooks.values():
                hook(module, keys)

        load(self, dict(state_dict), "")
        for kind, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and names:
                errors.insert(0, f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names) + ". ")
        if errors:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors]))
        return keys
