"""Signatures as source code, the same in every version of Python."""

import ast
import enum
import inspect
import types
import typing
from inspect import Parameter

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ops.elementwise.pointwise import Number, TensorLike
from numbagrad.runtime.overridable import unwrapped

OPERAND_ALIASES = {"TensorLike": TensorLike, "Number": Number}


def signature_of(function):
    """`inspect.signature`, with the types that a native operator has no way to declare."""
    signature = inspect.signature(function)
    if not inspect.isbuiltin(unwrapped(function)):
        return signature
    self, *operands = signature.parameters.values()
    operand = object if function.__name__ in ("__eq__", "__ne__") else TensorLike
    return inspect.Signature([self, *[each.replace(annotation=operand) for each in operands]], return_annotation=Tensor)


def is_union(annotation):
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


class Spelling:
    """Writes the signature of one function or class. Subclasses choose the aliases, and what names are called."""

    def __init__(self, value):
        self.value = value
        definition = inspect.unwrap(value.__init__ if inspect.isclass(value) else value)
        self.scope = getattr(definition, "__globals__", {})

    def aliases(self):
        return OPERAND_ALIASES

    def name(self, name, value):
        return name

    def parameters(self):
        """The items between the brackets, with `/` and `*`."""
        items, previous = [], None
        for parameter in signature_of(self.value).parameters.values():
            kind = parameter.kind
            if previous is Parameter.POSITIONAL_ONLY and kind is not previous:
                items.append("/")
            if kind is Parameter.KEYWORD_ONLY and previous not in (kind, Parameter.VAR_POSITIONAL):
                items.append("*")
            items.append(self.parameter(parameter))
            previous = kind
        return items + ["/"] * (previous is Parameter.POSITIONAL_ONLY)

    def parameter(self, parameter):
        text = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "") + parameter.name
        if parameter.annotation is not Parameter.empty:
            text += f": {self.annotation(parameter.annotation)}"
        return text if parameter.default is Parameter.empty else f"{text} = {self.default(parameter.default)}"

    def returns(self):
        annotation = signature_of(self.value).return_annotation
        return "" if annotation is Parameter.empty else f" -> {self.annotation(annotation)}"

    def default(self, value):
        try:
            return ast.unparse(ast.Constant(ast.literal_eval(repr(value))))
        except (ValueError, SyntaxError):
            return "..."

    def annotation(self, value):
        if isinstance(value, str | typing.ForwardRef):
            return self.postponed(getattr(value, "__forward_arg__", value))
        if value is None or value is types.NoneType or value is ...:
            return "..." if value is ... else "None"
        if isinstance(value, list):  # a callable's parameters
            return f"[{', '.join(map(self.annotation, value))}]"
        if is_union(value):
            return " | ".join(self.alternatives(typing.get_args(value)))
        origin, arguments = typing.get_origin(value), typing.get_args(value)
        if origin is None:
            return self.name(value.__name__, value)
        if isinstance(value, typing.ParamSpecArgs | typing.ParamSpecKwargs):
            return repr(value)
        for name, alias in self.aliases().items():
            if alias == value:
                return self.name(name, alias)
        inner = ", ".join(map(repr if origin is typing.Literal else self.annotation, arguments))
        return self.annotation(origin) + (f"[{inner}]" if inner else "")

    def postponed(self, source):
        return self.annotation(eval(source, self.scope))

    def alternatives(self, members):
        """The members of a union, with an alias in the place of those that it covers. The widest goes first."""
        unions = [(name, alias) for name, alias in self.aliases().items() if is_union(alias)]
        for name, alias in sorted(unions, key=lambda pair: -len(typing.get_args(pair[1]))):
            if all(member in members for member in typing.get_args(alias)):
                rest = [member for member in members if member not in typing.get_args(alias)]
                return [self.name(name, alias), *self.alternatives(rest)]
        return [self.annotation(member) for member in members]


class ForReaders(Spelling):
    """For a page, which needs no imports, and can show any default that has a name."""

    def default(self, value):
        if isinstance(value, enum.Enum | dtypes.dtype):
            return value.name
        if isinstance(value, float):
            return repr(value)
        return value.__name__ if inspect.isclass(value) or inspect.isroutine(value) else super().default(value)

    def postponed(self, source):
        try:
            return super().postponed(source)
        except (NameError, TypeError):  # it names something that only type checkers see
            return source
