"""Operators that programs define, with a Python kernel for each of PyTorch's dispatch keys."""

import importlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from numbagrad.autograd import Function
from numbagrad.compat import amp
from numbagrad.compat.unsupported import Unsupported
from numbagrad.core import overrides
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi
from numbagrad.utils import _pytree

Kernel = Callable[..., Any]
_COMPOSITE = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")
_SUPPLIED = {"torchvision": "numbagrad.vision.extensions"}  # the packages whose compiled operators we have our own of


class OpOverload:
    """One operator, such as `ops.mine.scale.default`. Kernels for other devices are kept, and never run."""

    def __init__(self, name: str) -> None:
        self._qualified, self.__name__ = name, name.partition("::")[2]
        self.namespace, self.signature = name.partition("::")[0], inspect.Signature()
        self.kernels: dict[str, Kernel] = {}
        self.rule: tuple[Kernel, Kernel | None] | None = None  # `backward` and `setup_context`

    def name(self) -> str:
        """As in "mine::scale"."""
        return self._qualified

    def __repr__(self) -> str:
        return f"<operator {self._qualified}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.namespace == "aten":
            raise Unsupported(f"ops.aten.{self.__name__}", "calling PyTorch's own operators: use the public function")
        level = overrides.disabled.get()
        takers = [] if level else overrides.overriding((*args, *kwargs.values()))
        if amp.is_autocast_cpu_enabled() and not takers and "AutocastCPU" in self.kernels:
            with amp.autocast("cpu", enabled=False):
                return self.kernels["AutocastCPU"](*args, **kwargs)
        if takers or (level != overrides.ALL and not all(mode.is_replayable for mode in abi.modes.get())):
            return overrides.handle(self, takers, args, kwargs)
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self._differentiated(bound.args, bound.kwargs)

    def _differentiated(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = _pytree.tree_flatten(args)
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        if is_grad_enabled() and any(x.requires_grad for x in tensors):
            if self.rule:
                call = _Call(self, self._kernel(tensors), structure, kwargs)
                results = _Differentiated.apply(call, *leaves)
                return call.outputs.unflatten(results)
            if own := self.kernels.get("AutogradCPU") or self.kernels.get("Autograd"):
                return own(*args, **kwargs)
        return self._kernel(tensors)(*args, **kwargs)

    def _kernel(self, tensors: list[Tensor]) -> Kernel:
        device = "Meta" if any(x.is_meta for x in tensors) else "CPU"
        for key in (device, *_COMPOSITE):
            if key in self.kernels:
                return self.kernels[key]
        raise NotImplementedError(f"numbagrad does not support {self._qualified}: it has no kernel for {device}")


class _Call:
    """Passes lists of tensors through a `Function`, which takes them one by one."""

    outputs: _pytree.TreeSpec

    def __init__(self, op: OpOverload, kernel: Kernel, inputs: _pytree.TreeSpec, keywords: dict[str, Any]) -> None:
        assert op.rule
        self.kernel, self.inputs, self.keywords, (self.backward, self.setup) = kernel, inputs, keywords, op.rule


class _Differentiated(Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *leaves: object) -> tuple[object, ...]:
        args, ctx._call = call.inputs.unflatten(leaves), call
        output = call.kernel(*args, **call.keywords)
        ctx._needs = call.inputs.unflatten(ctx.needs_input_grad[1:])
        if call.setup:
            flat, ctx.needs_input_grad = ctx.needs_input_grad, ctx._needs
            call.setup(ctx, args, *[call.keywords] * bool(call.keywords), output)
            ctx.needs_input_grad = flat
        results, call.outputs = _pytree.tree_flatten(output)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[object, ...]:
        call, ctx.needs_input_grad = ctx._call, ctx._needs
        given = call.outputs.unflatten(grads)
        parts = call.backward(ctx, *given) if isinstance(given, tuple) else call.backward(ctx, given)
        pairs = zip(call.inputs.children, parts if isinstance(parts, tuple) else (parts,), strict=True)
        return None, *[
            x for spec, part in pairs for x in ([None] * spec.num_leaves if part is None else spec.flatten_up_to(part))
        ]


class OpOverloadPacket:
    """The operators of one name. Calling it calls the first whose parameters fit."""

    def __init__(self, name: str) -> None:
        self._qualified_op_name, self.__name__ = name, name.partition("::")[2]

    def overloads(self) -> list[str]:
        """The names of its operators, of which the unnamed one is "default"."""
        return [name for name, value in vars(self).items() if isinstance(value, OpOverload)]

    def add(self, overload: str) -> OpOverload:
        """The operator of that name, which is made if it is new."""
        name = self._qualified_op_name + f".{overload}" * (overload != "default")
        return vars(self).setdefault(overload, OpOverload(name))

    def __getattr__(self, overload: str) -> OpOverload:
        if overload[0] == "_" or not self._qualified_op_name.startswith("aten::"):
            raise AttributeError(f"the operator {self._qualified_op_name} has no overload '{overload}'")
        return self.add(overload)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        *others, last = [getattr(self, name) for name in self.overloads() or ["default"]]
        return next((op for op in others if _fits(op, args, kwargs)), last)(*args, **kwargs)


def _fits(op: OpOverload, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    try:
        return bool(op.signature.bind(*args, **kwargs))
    except TypeError:
        return False


class Namespace:
    """The operators under one prefix. Any name is in `aten`, for libraries to use as a key, but cannot be called."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, name: str) -> OpOverloadPacket:
        if name.startswith("__") or self.name != "aten":
            raise AttributeError(f"no operator {self.name}::{name} is defined")
        return vars(self).setdefault(name, OpOverloadPacket(f"aten::{name}"))


class Namespaces:
    """`numbagrad.ops`, in which the operator "mine::scale" is `ops.mine.scale`."""

    def __getattr__(self, name: str) -> Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Namespace(name))

    def load_library(self, path: str) -> None:
        """Take our own operators in place of torchvision's compiled ones. Any other library raises OSError."""
        if (package := Path(path).parent.name) not in _SUPPLIED:
            raise OSError(f"cannot load {path}: numbagrad does not support C++ extensions")
        importlib.import_module(_SUPPLIED[package])


ops = Namespaces()


def declare(name: str, signature: inspect.Signature) -> OpOverload:
    """Define "namespace::name" or "namespace::name.overload" afresh."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    if not (namespace.isidentifier() and packet.isidentifier()):
        raise ValueError(f"an operator's name is written as 'namespace::name', but got {name!r}")
    packets = vars(getattr(ops, namespace))
    op: OpOverload = packets.setdefault(packet, OpOverloadPacket(f"{namespace}::{packet}")).add(overload or "default")
    op.signature, op.kernels, op.rule = signature, {}, None
    return op


def find(op: object) -> OpOverload:
    """An operator, from itself or from its name."""
    if not isinstance(op, str):
        return op if isinstance(op, OpOverload) else op.default if isinstance(op, OpOverloadPacket) else op._opoverload  # type: ignore[attr-defined]
    namespace, _, rest = op.partition("::")
    packet, _, overload = rest.partition(".")
    try:
        return getattr(getattr(getattr(ops, namespace), packet), overload or "default")
    except AttributeError as error:
        raise RuntimeError(f"operator {op} does not exist") from error


def no_derivative(name: str, *_: object) -> NoReturn:
    raise RuntimeError(f"{name} has no autograd formula: give it one with register_autograd")
