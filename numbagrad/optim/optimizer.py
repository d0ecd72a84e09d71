"""The base class of optimizers: groups of parameters, and the state that is kept for each parameter."""

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from numbagrad.core.observer import live_groups
from numbagrad.core.tensor import Tensor
from numbagrad.nn.modules.module import zeroed
from numbagrad.ops.sparse.tensor import SparseTensor
from numbagrad.utils._foreach_utils import _group_tensors_by_device_and_dtype
from numbagrad.utils.hooks import Hooks, RemovableHandle, add_hook

Group: TypeAlias = dict[str, Any]
StateDict: TypeAlias = dict[str, Any]
ParamsT: TypeAlias = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()  # as a default: each group must give its own value

_global_optimizer_pre_hooks: Hooks = OrderedDict()
_global_optimizer_post_hooks: Hooks = OrderedDict()


def register_optimizer_step_pre_hook(hook: Callable[..., object]) -> RemovableHandle:
    """`register_step_pre_hook` for every optimizer. It runs before an optimizer's own."""
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Callable[..., object]) -> RemovableHandle:
    """`register_step_post_hook` for every optimizer. It runs after an optimizer's own."""
    return add_hook(_global_optimizer_post_hooks, hook)


class Optimizer:
    """Updates parameters from their gradients. A subclass defines `step`.

    `params` holds tensors, `(name, tensor)` pairs, or groups: dicts of "params" and any hyperparameters that differ
    from `defaults`. The groups are kept in `param_groups`, where they may be edited between steps. `state[parameter]`
    holds what is remembered between steps, such as momentum.

    In the built-in optimizers' rules, `p` is a parameter, `g` its gradient, and `t` counts its steps from 1. State
    starts at 0 unless the rule says otherwise, and a parameter whose `grad` is None is skipped. `maximize` negates `g`.
    `foreach`, `fused` and `capturable` change nothing, as there is one implementation. `differentiable=True` raises.

    >>> weight, bias = nn.Linear(2, 1).parameters()
    >>> optimizer = numbagrad.optim.SGD([{"params": [weight]}, {"params": [bias], "lr": 0.5}], lr=0.1)
    >>> [group["lr"] for group in optimizer.param_groups]
    [0.1, 0.5]
    """

    defaults: Group
    state: defaultdict[Any, Any]
    param_groups: list[Group]
    _optimizer_step_pre_hooks: Hooks
    _optimizer_step_post_hooks: Hooks
    _optimizer_state_dict_pre_hooks: Hooks
    _optimizer_state_dict_post_hooks: Hooks
    _optimizer_load_state_dict_pre_hooks: Hooks
    _optimizer_load_state_dict_post_hooks: Hooks

    # Libraries of optimizers call these three. The checks are of graphs captured on a GPU, so they have nothing to do.
    _group_tensors_by_device_and_dtype = staticmethod(_group_tensors_by_device_and_dtype)

    def _accelerator_graph_capture_health_check(self) -> None:
        pass

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params is one tensor, where an iterable of tensors or groups belongs: put it in a list")
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("nothing to optimize: got an empty parameter list, or an iterator that is used up")
        self.defaults, self.state, self.param_groups = defaults, defaultdict(dict), []
        _prepare_for_hooks(self)
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Also optimize `param_group["params"]`. The dict itself is kept, and gets the defaults that it lacks."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group is a dict with the key 'params', not a {type(param_group).__name__}")
        _list_parameters(param_group)
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"{name} is required and has no default, but group {len(self.param_groups)} lacks it")
        members = set(param_group["params"])
        if any(isinstance(x, SparseTensor) for x in members):
            raise NotImplementedError("numbagrad does not support optimizing a sparse tensor: optimize its values")
        if len(members) != len(param_group["params"]):
            warnings.warn("this group has duplicate parameters, which each step will update repeatedly", stacklevel=3)
        for group in self.param_groups:
            if not members.isdisjoint(group["params"]):
                raise ValueError(f"group {len(self.param_groups)} would put a tensor in more than one parameter group")
            if ("param_names" in group) != ("param_names" in param_group):
                raise ValueError("some parameter groups come with names and some do not: name all of them, or none")
        self.param_groups.append(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the loss and its gradients; its result is returned."""
        raise NotImplementedError

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set each parameter's `grad` to None, so that `step` skips it, or without `set_to_none` to zeros."""
        for group in live_groups(self):
            for parameter in group["params"]:
                parameter._grad = None if set_to_none or parameter._grad is None else zeroed(parameter._grad)

    def state_dict(self) -> StateDict:
        """The state and the groups, with each parameter replaced by its number. Tensors are not copied."""
        for hook in _hooks_of(self, "state_dict_pre"):
            hook(self)
        numbers: dict[int, int] = {}
        for number, parameter in enumerate(_parameters_of(self.param_groups)):
            numbers.setdefault(id(parameter), number)
        state_dict = {
            "state": {numbers[id(key)] if isinstance(key, Tensor) else key: kept for key, kept in self.state.items()},
            "param_groups": [
                {key: value for key, value in group.items() if key != "params"}
                | {"params": [numbers[id(parameter)] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }
        return _passed_through(self, "state_dict_post", state_dict)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Replace the state and the hyperparameters with a `state_dict`'s. Parameters are matched by position.

        State other than "step" is converted to its parameter's dtype, if that is a floating-point one.
        """
        state_dict = _passed_through(self, "load_state_dict_pre", state_dict.copy())
        groups = copy.deepcopy(state_dict["param_groups"])
        ours, theirs = ([len(group["params"]) for group in side] for side in (self.param_groups, groups))
        if ours != theirs:
            raise ValueError(
                f"loaded state dict has parameter groups of sizes {theirs}, but the optimizer's are {ours}"
            )
        parameters = dict(zip(_parameters_of(groups), _parameters_of(self.param_groups), strict=True))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, kept in state_dict["state"].items():
            state[parameters.get(key, key)] = _converted(kept, parameters[key]) if key in parameters else kept
        for loaded, group in zip(groups, self.param_groups, strict=True):
            loaded["params"] = group["params"]
            if "param_names" in group:
                loaded.setdefault("param_names", group["param_names"])
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in _hooks_of(self, "load_state_dict_post"):
            hook(self)

    def __getstate__(self) -> dict[str, object]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _prepare_for_hooks(self)

    @staticmethod
    def profile_hook_step(func: Callable[..., object]) -> Callable[..., object]:
        """A `step` that runs the hooks around `func`."""

        @functools.wraps(func)
        def step(self: Optimizer, *args: object, **kwargs: object) -> object:
            if (
                getattr(self, "_optimizer_step_pre_hooks", None)
                or getattr(self, "_optimizer_step_post_hooks", None)
                or _global_optimizer_pre_hooks
                or _global_optimizer_post_hooks
            ):
                return _step_between_hooks(self, func, (self, *args), kwargs)
            return func(self, *args, **kwargs) if args or kwargs else func(self)

        return step

    def _patch_step_function(self) -> None:
        """Make the class's `step` run the hooks, once.

        This waits for the first instance, so as to find a `step` that comes from a mixin or was patched in later.
        """
        kind: Any = self.__class__
        if not getattr(kind.step, "hooked", False):
            kind.step = self.profile_hook_step(kind.step)
            kind.step.hooked = True

    def register_step_pre_hook(self, hook: Callable[..., object]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each `step`. It may return new `(args, kwargs)`."""
        return add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Callable[..., object]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each `step`."""
        return add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Callable[..., object], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` at the start of `state_dict`. `prepend` puts it before the other hooks."""
        return add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Callable[..., object], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` at the end of `state_dict`. It may return a new state dict."""
        return add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., object], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on a shallow copy before it is loaded. It may return a new state dict."""
        return add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Callable[..., object], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` at the end of `load_state_dict`."""
        return add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [""] * bool(number) + [f"Parameter Group {number}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _prepare_for_hooks(optimizer: Optimizer) -> None:
    for event in ("step", "state_dict", "load_state_dict"):
        for moment in ("pre", "post"):
            vars(optimizer).setdefault(f"_optimizer_{event}_{moment}_hooks", OrderedDict())
    optimizer._patch_step_function()


def _hooks_of(optimizer: Optimizer, moment: str) -> list[Callable[..., Any]]:
    """The hooks for one moment. A subclass that wraps another optimizer may skip `__init__`, and then has none."""
    return list(getattr(optimizer, f"_optimizer_{moment}_hooks", {}).values())


def _passed_through(optimizer: Optimizer, moment: str, state_dict: StateDict) -> StateDict:
    for hook in _hooks_of(optimizer, moment):
        if (replacement := hook(optimizer, state_dict)) is not None:
            state_dict = replacement
    return state_dict


def _step_between_hooks(
    optimizer: Optimizer, step: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    for hook in [*_global_optimizer_pre_hooks.values(), *_hooks_of(optimizer, "step_pre")]:
        if (changed := hook(optimizer, args, kwargs)) is not None:
            if not isinstance(changed, tuple) or len(changed) != 2:
                raise RuntimeError(f"a step's pre-hook gives (args, kwargs) or None, not {changed!r}")
            args, kwargs = changed
    result = step(*args, **kwargs)
    for hook in [*_hooks_of(optimizer, "step_post"), *_global_optimizer_post_hooks.values()]:
        hook(optimizer, args, kwargs)
    return result


def _parameters_of(groups: list[Group]) -> list[Tensor]:
    return [parameter for group in groups for parameter in group["params"]]


def _list_parameters(group: Group) -> None:
    """Make a group's "params" a checked list, and move any names to "param_names"."""
    given = group["params"]
    if isinstance(given, set):
        raise TypeError("state is saved by position, so params must be an ordered collection, not a set")
    given = [given] if isinstance(given, Tensor) else list(given)
    if names := [entry[0] for entry in given if isinstance(entry, tuple)]:
        if len(names) != len(given):
            raise ValueError(
                f"only {len(names)} of a group's {len(given)} parameters come with names: name all or none"
            )
        group["param_names"], given = names, [entry[1] for entry in given]
    for parameter in given:
        if not isinstance(parameter, Tensor):
            raise TypeError(f"params must hold only Tensors, but has a {type(parameter).__name__}")
        if not (parameter.is_leaf or parameter.retains_grad):
            raise ValueError(f"a parameter of shape {list(parameter.shape)} is a non-leaf Tensor, so it gets no grad")
    group["params"] = given


def _converted(value: Any, parameter: Tensor, key: object = None) -> object:
    """Loaded state in its parameter's dtype. A count of steps keeps its own."""
    if isinstance(value, Tensor):
        return value.to(parameter.dtype) if key != "step" and parameter.dtype.is_inexact else value
    if isinstance(value, dict):
        return {name: _converted(item, parameter, name) for name, item in value.items()}
    return type(value)(_converted(item, parameter) for item in value) if type(value) in (list, tuple) else value


def check_range(low: float = 0.0, below: float = float("inf"), **hyperparameters: float | Tensor) -> None:
    """Raise ValueError unless each hyperparameter is one number in [low, below)."""
    for name, value in hyperparameters.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"{name} must be a number or a 1-element tensor, but has shape {list(value.shape)}")
        if not low <= value < below:
            raise ValueError(f"Invalid {name} value: {value} is not in [{low}, {below})")
