"""An operator's schema, such as "scale(Tensor x, float by=2.) -> Tensor", as far as calling the operator needs it."""

import ast
import inspect
import re
from inspect import Parameter

_SCHEMA = re.compile(r"\s*(?P<name>[\w:.]*)\((?P<arguments>.*?)\)\s*->\s*\S.*", re.DOTALL)
_SEPARATOR = re.compile(r",(?![^\[(]*[\])])")  # a comma that is not in brackets


def parse(schema: str) -> tuple[str, inspect.Signature]:
    """The name that it starts with, if any, and its parameters."""
    if not (found := _SCHEMA.fullmatch(schema)):
        raise RuntimeError(f"cannot read the schema {schema!r}: one is written as 'name(Tensor x, int n=1) -> Tensor'")
    parameters, by_keyword = [], False
    for text in filter(None, map(str.strip, _SEPARATOR.split(found["arguments"]))):
        if text == "*":
            by_keyword = True
            continue
        declared, _, default = text.partition("=")
        kind = Parameter.KEYWORD_ONLY if by_keyword else Parameter.POSITIONAL_OR_KEYWORD
        value = ast.literal_eval(default.strip()) if default else Parameter.empty
        parameters.append(Parameter(declared.split()[-1], kind, default=value))
    return found["name"], inspect.Signature(parameters)
