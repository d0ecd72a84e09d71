"""Functions made of Python's statements, expressions and containers, while all that they can reach is changed."""

import os
import random
import textwrap
import warnings

import pytest

import numbagrad as ng
from numbagrad.compiler import CompileWarning, Unsupported
from tests.compiler.world import GUARDABLE, READS, UNGUARDABLE, world

PROGRAMS = int(os.environ.get("NUMBAGRAD_RANDOM_PROGRAMS", "60"))

# Each @ is a smaller expression, and each line of $ a smaller statement.
EXPRESSIONS = (
    "(@ + @)",
    "(@ * 0.5 - @)",
    "(-@)",
    "(@ if @ > 1 else @)",
    "(@ and @ or @)",
    "(0 < @ <= @)",
    "(not @)",
    "max(@, @)",
    "[@, @][-1]",
    "sum([@, @][:1])",
    "sum((*[@], @))",
    "{'k': @, **{'j': @}}['k']",
    "len({@, @})",
    "sum(@ * i for i in range(3))",
    "sum([@ for _ in range(2) if @])",
    "sum({i: @ for i in 'ab'}.values())",
    "any(@ > i for i in (1, 2))",
    "(lambda a, *, b=@: a + b + @)(@)",
    "(lambda *a, **k: sum(a) + k['k'])(*[@], **{'k': @})",
    "float(f'{float(@):.3f}')",
    "sorted([2, 1], key=lambda i: i * @)[0]",
    "functools.reduce(operator.add, map(float, [@, @]))",
)
STATEMENTS = (
    "total += @",
    "total = total * 0.5 + (last := 1.0) * @",
    "first, *rest = @, @\ntotal += first - rest[0]\ndel rest",
    "if @ > 1:\n    $\nelse:\n    $",
    "for i in range(3):\n    if i > @:\n        break\n    $\nelse:\n    total += 1",
    "tries = iter(range(2))\nwhile next(tries, None) is not None:\n    $",
    "try:\n    total += 1 / (@ - 1)\nexcept ZeroDivisionError:\n    $\nfinally:\n    total += 1",
    "try:\n    assert @ > 1, 'small'\n    raise KeyError(@)\nexcept (AssertionError, KeyError) as error:\n    $",
    "with manager, contextlib.suppress(KeyError):\n    $",
    "with ng.no_grad():\n    $",
    "match [@, @]:\n    case [1.0 | 2.0, other]:\n        total += other\n    case _:\n        $",
    "def inner(by: float = @):\n    nonlocal total\n    total += by + @\ninner()",
    "def parts():\n    yield @\n    yield from [@]\ntotal += sum(parts())",
    "made = {'a': [@]}\nmade['a'][:] += [@]\ntotal += sum(made.pop('a'))",
    "from math import tanh\ntotal += tanh(@)",
)


def expanded(template, marker, make):
    first, *others = template.split(marker)
    for part in others:
        indent = " " * (len(first) - first.rfind("\n") - 1)
        first += textwrap.indent(make(), indent).lstrip() + part
    return first


class Writer:
    def __init__(self, rng, reads):
        self.rng, self.reads = rng, reads

    def expression(self, depth):
        if not depth or self.rng.random() < 0.4:
            return f"float({self.rng.choice(self.reads)})".replace("'", '"')
        return expanded(self.rng.choice(EXPRESSIONS), "@", lambda: self.expression(depth - 1))

    def statement(self, depth):
        template = self.rng.choice(STATEMENTS if depth else STATEMENTS[:2])
        template = expanded(template, "@", lambda: self.expression(1 + (depth > 1)))
        return expanded(template, "$", lambda: self.statement(depth - 1))

    def function(self):
        """Python 3.11 cannot nest quotes of one kind in an f-string, so such a function is drawn again."""
        body = "\n".join(["total = 0.0", *[self.statement(2) for _ in range(3)], "return x * total, total"])
        try:
            compile(source := "def function(x):\n" + textwrap.indent(body, "    "), "", "exec")
        except SyntaxError:
            return self.function()
        return source


def outcomes(program, changes, wrap):
    """What three calls give at first, and after each change. An error counts as an outcome."""
    seen = []
    with world(program) as state, warnings.catch_warnings():
        warnings.simplefilter("ignore", CompileWarning)
        function = wrap(state["function"])
        for change in ["pass", *changes]:
            exec(change, state)
            for _ in range(3):
                try:
                    scaled, total = function(ng.ones((), dtype=ng.float64))
                    seen.append(repr((scaled.item(), total)))
                except Unsupported:
                    raise
                except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
                    seen.append(type(error).__name__)
    return seen, function


def reading(read):
    return f"def function(x):\n    total = float({read})\n    return x * total, total"


@pytest.mark.parametrize("read", GUARDABLE)
def test_each_change_is_noticed_and_the_function_still_replays(read):
    changes = GUARDABLE[read]
    expected, _ = outcomes(reading(read), changes, lambda function: function)
    got, compiled = outcomes(reading(read), changes, lambda function: ng.compile(function, fullgraph=True))
    assert all(before != after for before, after in zip(expected[::3], expected[3::3], strict=False))
    assert got == expected
    assert compiled.recordings <= 1 + len(changes)


@pytest.mark.parametrize("read", UNGUARDABLE)
def test_what_cannot_be_guarded_runs_uncompiled(read):
    expected, _ = outcomes(reading(read), UNGUARDABLE[read], lambda function: function)
    got, compiled = outcomes(reading(read), UNGUARDABLE[read], ng.compile)
    assert len(set(expected)) > 1 and got == expected
    assert compiled.refusals and not compiled.replays


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_function(seed):
    rng = random.Random(seed)
    unguardable = rng.sample(sorted(UNGUARDABLE), int(seed % 4 == 0))
    reads = rng.sample(sorted(GUARDABLE), 5) + unguardable
    program = Writer(rng, reads).function()
    # Each of the function's own changes twice, so that some state comes back, and a few that may not concern it.
    changes = [change for read in [*reads, *reads, *rng.sample(sorted(READS), 3)] for change in READS[read]]
    changes = [f"with contextlib.suppress(Exception): {change}" for change in rng.sample(changes, len(changes))]
    expected, _ = outcomes(program, changes, lambda function: function)
    got, compiled = outcomes(program, changes, ng.compile)
    assert got == expected, program
    # A computed `getattr` beside a module that is held whole is refused, though each of them alone is not.
    assert unguardable or all("of the module" in refusal.cause for refusal in compiled.refusals), program
