"""Write docs/reference from the signatures and the docstrings: python -m tools.reference [--check]"""

import importlib
import inspect
import re
import textwrap

import numbagrad
from numbagrad.ops.introspection import summary
from tools import api
from tools.generated import ROOT, write_or_check
from tools.signatures import ForReaders

FOLDER = ROOT / "docs" / "reference"
WIDTH = 120
NOTICE = "<!-- Generated from the docstrings by `make stubs`. -->"
INTRODUCTION = """\
# API reference

`help()` shows the same text. In a signature, `Number` is a `bool`, an `int` or a `float`, and `TensorLike` is a
`Tensor` or a `Number`. The examples take `numbagrad`, `nn` and `F` (`nn.functional`) as imported, and run as tests.

`out=` takes a tensor, or a tuple of them for several results. It is resized to fit, and cannot be differentiated.
A method whose name ends in `_` overwrites its tensor. Where there is a function `numbagrad.name` and a method `name_`,
the method is also `numbagrad.name_`.
"""


def fenced(code, language="python"):
    return f"```{language}\n{code}\n```"


def escaped(text):
    """Outside backticks, keep Markdown from reading `x**2` as emphasis or `<name>` as a tag."""
    code_or_markup = r"(`[^`]*`)|(\*(?=\**[^\s*])|<(?=\w)|\b_(?=\w))"
    return re.sub(code_or_markup, lambda match: match[1] or f"\\{match[2]}", text.rstrip())


def prose(value):
    """Its docstring as Markdown, where examples and indented formulas are blocks of code."""
    paragraphs = []
    for paragraph in inspect.cleandoc(value.__doc__ or "").split("\n\n"):
        text, prompt, example = paragraph.partition(">>> ")
        if text.strip():
            paragraphs.append(fenced(textwrap.dedent(text), "text") if text.startswith("  ") else escaped(text))
        if prompt:
            paragraphs.append(fenced(textwrap.dedent(text.rpartition("\n")[2] + prompt + example), "pycon"))
    return paragraphs


def has_signature(value):
    """Exceptions, enums and classes that only inherit a builtin's constructor have none worth showing."""
    if not inspect.isclass(value):
        return callable(value)
    return any(inspect.isfunction(maker) and api.is_ours(maker) for maker in (value.__init__, value.__new__))


def call(name, value):
    """The signature, wrapped between parameters."""
    spelling = ForReaders(value)
    parameters = ", ".join(parameter.replace(" ", "\0") for parameter in spelling.parameters())
    returns = "" if inspect.isclass(value) else spelling.returns().replace(" ", "\0")
    lines = textwrap.wrap(
        f"{name}({parameters}){returns}",
        WIDTH,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return fenced("\n".join(lines).replace("\0", " "))


def entry(level, name, value, paragraphs=None):
    signature = [call(name.rpartition(".")[2], value)] if has_signature(value) else []
    return [f"{'#' * level} `{name}`", *signature, *(prose(value) if paragraphs is None else paragraphs)]


def listing(label, names):
    return [textwrap.fill(f"{label}: {', '.join(f'`{name}`' for name in names)}.", WIDTH)] if names else []


def class_entry(name, cls):
    """An override with no docstring is described under its base."""
    members = api.members_of(cls)
    blocks = entry(2, name, cls)
    blocks += listing("Inherits from", [base.__name__ for base in api.public_bases(cls)])
    blocks += listing("Properties", [key for key, x in members.items() if not callable(x) and not x.__doc__])
    for key, member in members.items():
        if member.__doc__ or key == "forward":  # whose signature says how a layer is called
            blocks += entry(3, f"{name}.{key}", member)
    return blocks


def tensor_page():
    """A method that is also a top-level function has its full description there."""
    functions, blocks = api.names_in("numbagrad"), ["# `numbagrad.Tensor`", *prose(numbagrad.Tensor)]
    for name, member in api.members_of(numbagrad.Tensor).items():
        is_repeat = name in functions and functions[name].__doc__ == member.__doc__ and len(prose(member)) > 1
        short = [f"{escaped(summary(member))} See [`numbagrad.{name}`](numbagrad.md#{name})."]
        blocks += entry(2, name, member, short if is_repeat else None)
    return blocks


def page(namespace):
    values = api.names_in(namespace)
    blocks = [f"# `{namespace}`", *prose(importlib.import_module(namespace))]
    blocks += listing("Values", [name for name, value in values.items() if not api.is_definition(value)])
    for name, value in values.items():
        if value is numbagrad.Tensor:
            blocks += [f"## `{name}`", "See [`numbagrad.Tensor`](numbagrad.Tensor.md)."]
        elif api.is_definition(value):
            blocks += class_entry(name, value) if inspect.isclass(value) else entry(2, name, value)
    return blocks


def index():
    top, *others = [(name, importlib.import_module(name)) for name in api.NAMESPACES]
    subjects = [top, ("numbagrad.Tensor", numbagrad.Tensor), *others]
    rows = [f"| [`{name}`]({name}.md) | {summary(value)} |" for name, value in subjects]
    return [INTRODUCTION.rstrip(), "\n".join(["| Namespace | Holds |", "|---|---|", *rows])]


def pages():
    blocks = {"README": index(), "numbagrad.Tensor": tensor_page()} | {name: page(name) for name in api.NAMESPACES}
    return {FOLDER / f"{name}.md": "\n\n".join([NOTICE, *content]) + "\n" for name, content in blocks.items()}


if __name__ == "__main__":
    write_or_check(pages(), existing=sorted(FOLDER.glob("*.md")))
