"""Named operators with Python kernels, as in `torch.library`. For speed, see `numbagrad.primitive`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numbagrad.compat import autocasting, module_paths
from numbagrad.compat.unsupported import Unsupported
from numbagrad.core import dtypes
from numbagrad.library import operators, schema
from numbagrad.library.operators import Kernel, find

__effects__ = "guarded"
__all__ = [
    "CustomOpDef", "Library", "custom_op", "define", "impl", "register_autocast", "register_autograd", "register_fake",
    "register_kernel",
]  # fmt: skip

Devices = str | Sequence[str] | None
_KEYS = {"default": "CompositeExplicitAutograd", "cpu": "CPU", "meta": "Meta", "": "CompositeImplicitAutograd"}


def _register(op: object, keys: Devices, kernel: Kernel | None) -> Any:
    """Give an operator a kernel, or else return a decorator that does."""
    if kernel is None:
        return functools.partial(_register, op, keys)
    for key in ["default"] if keys is None else [keys] if isinstance(keys, str) else keys:
        find(op).kernels[_KEYS.get(key, key)] = kernel
    return kernel


class Library:
    """Defines operators in the namespace `ns`, or gives them kernels. They last as long as the process."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "IMPL", "FRAGMENT"):
            raise ValueError(f"a library's kind is 'DEF', 'IMPL' or 'FRAGMENT', not {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key

    def _named(self, op: object) -> Any:
        return f"{self.ns}::{op}" if isinstance(op, str) and "::" not in op else op

    def define(self, schema_text: str, /, alias_analysis: str = "", *, tags: object = ()) -> str:
        """Define an operator from a schema such as "scale(Tensor x, float by=2.) -> Tensor", and return its name."""
        name, signature = schema.parse(schema_text)
        operators.declare(self._named(name), signature)
        return name

    def impl(self, op_name: object, fn: Kernel, dispatch_key: str = "", *, allow_override: bool = False) -> None:
        """Give an operator its kernel for a key such as "CPU", "Meta", "Autograd" or "AutocastCPU"."""
        key, op = dispatch_key or self.dispatch_key, find(self._named(op_name))
        if op.namespace == "aten" and key in ("", "CPU", "Autograd", "AutogradCPU", *operators._COMPOSITE):
            raise Unsupported(f"a kernel for {op.name()}", "replacing PyTorch's own operators")
        _register(op, key, fn)


def define(qualname: str, schema_text: str, /, *, lib: Library | None = None, tags: object = ()) -> None:
    """Define the operator "namespace::name" from a schema such as "(Tensor x) -> Tensor"."""
    operators.declare(qualname, schema.parse(schema_text)[1])


def impl(qualname: str | Library, types: Devices, func: Any = None, *, lib: Library | None = None) -> Any:
    """Give an operator its kernel for "cpu", "meta" or "default", or for a dispatch key. Also a decorator."""
    if isinstance(qualname, Library):  # the older form, `impl(library, name, key)`
        return _register(qualname._named(types), func or qualname.dispatch_key, None)
    return _register(qualname, types, func)


def register_kernel(op: object, device_types: Devices, func: Kernel | None = None, /, *, lib: object = None) -> Any:
    """Give an operator its kernel for these kinds of device, or with None for all. Also a decorator."""
    return _register(op, device_types, func)


def register_fake(
    op: object, func: Kernel | None = None, /, *, lib: object = None, allow_override: bool = False
) -> Any:
    """Give an operator its kernel for meta tensors, which makes results of the right shapes. Also a decorator."""
    return _register(op, "meta", func)


def register_autograd(
    op: object, backward: Kernel, /, *, setup_context: Kernel | None = None, lib: object = None
) -> None:
    """Give an operator a derivative, as `backward(ctx, *grads)` and `setup_context(ctx, inputs, output)`."""
    find(op).rule = backward, setup_context


def register_autocast(op: object, device_type: str, cast_inputs: dtypes.dtype, /, *, lib: object = None) -> None:
    """Under autocast for that device, convert the operator's floats to `cast_inputs`, and run it with autocast off."""
    found = find(op)
    found.kernels[f"Autocast{device_type.upper()}"] = lambda *args, **kwargs: found(
        *autocasting.cast(args, cast_inputs), **kwargs
    )


class CustomOpDef:
    """What `custom_op` makes: the operator, with this module's functions as methods."""

    def __init__(self, name: str, fn: Kernel, device_types: Devices) -> None:
        functools.update_wrapper(self, fn)
        self._opoverload = operators.declare(name, inspect.signature(fn))
        self._opoverload.rule = functools.partial(operators.no_derivative, name), None
        _register(self, device_types, fn)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    register_kernel, register_fake = register_kernel, register_fake
    register_autograd, register_autocast = register_autograd, register_autocast


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: Devices = None,
    schema: str | None = None,
    tags: object = None,
) -> Callable[..., Any]:
    """Make a function the operator "namespace::name". Autograd does not look inside it. Also a decorator.

    `mutates_args`, `schema` and `tags` describe it to PyTorch's compiler. Ours sees for itself what the function does.

    >>> @numbagrad.library.custom_op("docs::twice", mutates_args=())
    ... def twice(x: numbagrad.Tensor) -> numbagrad.Tensor:
    ...     return numbagrad.from_numpy(2 * x.numpy())
    >>> twice.register_autograd(lambda ctx, grad: 2 * grad)
    >>> x = numbagrad.ones(1, requires_grad=True)
    >>> numbagrad.autograd.grad(numbagrad.ops.docs.twice(x), x)
    (tensor([2.]),)
    """
    if fn is None:
        return lambda function: CustomOpDef(name, function, device_types)
    return CustomOpDef(name, fn, device_types)


impl_abstract = register_fake
module_paths.publish(__name__)
