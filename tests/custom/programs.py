"""Random Numba programs of two arrays and a number. Their values stay within a few units."""

import collections
import math
import random

import numba
import numpy as np

Pair = collections.namedtuple("Pair", "low high")
ARRAYS, NUMBERS, SIZE = "uvw", "rst", 6


def blend(target, source, weight):
    for i in range(len(target)):
        target[i] = math.tanh(target[i] * weight + source[i - 1])


def search(values, limit):
    for i, value in enumerate(values):
        if value > limit:
            return Pair(value * limit, i * 0.25)
    return Pair(limit, values[-1])


class Writer:
    def __init__(self, seed):
        self.random, self.counters, self.names = random.Random(seed), [], 0

    def pick(self, *options):
        """Each capital letter that stands alone in braces is filled in."""
        return self.random.choice(options).format_map(self)

    def __getitem__(self, kind):
        return {
            "A": lambda: self.random.choice(ARRAYS),
            "N": lambda: self.random.choice(NUMBERS),
            "R": lambda: self.pick("{A}", "{A}", "x", "m[{I} % 3]", "{A}[::-1]", "y[{I} % 3]"),
            "W": lambda: self.pick("{A}", "{A}", "{A}[::-1]", "m[{I} % 3]"),
            "I": lambda: self.pick("1", "-2", "4", f"int(abs({{N}}) * 3.3 + 0.37) % {SIZE}", *self.counters * 2),
            "C": lambda: self.pick("{L} > 0.13", "{L} < 0.31 and {L} > -0.4", "{I} == 1 or {L} > 0.21", "{I} % 2"),
            "L": lambda: self.pick("{N}", "{N}", "{R}[{I}]", "{R}[{I}]", "p"),
            "S": lambda: self.pick(
                *["{L}", "0.7", "math.sin({L} * {L})", "math.tanh({S} + {S})", "{L} / (2 + {L} ** 2)", "-{L}"],
                *["({L} if {C} else {S})", "max({L}, 0.17)", "np.sin({E}).mean()", "math.sin({R} @ {R})"],
                *["({R} + np.arange(6) / 97).max()", "search({R}, {L} + 0.011).low / 3", "np.random.random() * {L}"],
            ),
            "E": lambda: self.pick(
                *["np.sin({R} * {L})", "({R} + {R}) / 2", "np.tanh({E} - {R})", "np.where({R} > 0.19, {R}, {L})"],
                *["np.cos(m * {R}).sum(axis=0) / 3", "np.sin(np.cumsum({R}))", "np.full(6, {L})", "{R}.copy()"],
            ),
        }[kind]()

    def simple(self):
        return self.pick(
            *["{N} = {S}", "{N} = math.sin({N} + {S})", "{W}[{I}] = {S}", "{W}[{I}] += math.sin({S}) / 8"],
            *[
                "{A} = {E}",
                "{A} = {W}",
                "u, v = v, u",
                "v, w = w, v",
                "r, s = s, {S}",
                "{W}[:] = {E}",
                "{A} *= np.cos({R})",
            ],
            *["{W}[1:] = {R}[:-1]", "{W}[1:-1] = np.sin({R}[2:] - {R}[:-2] * {L})", "blend({W}, {R}, {L})"],
            *["s, t = search({R}, {L} + 0.013)", "m[:, {I}] = {L}", "u[u > 0.23] = {L}", "{A} *= np.cos({R}.copy())"],
        )

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        roll = self.random.random()
        if roll < 0.45 or not depth:
            return [self.simple()]
        if roll < 0.55:
            leave = self.pick("return r + {L}, u", *["break", "continue"] * 2 * in_loop)
            return [self.pick("if {C}:"), "    " + leave]
        if roll < 0.7:
            return [self.pick("if {C}:"), *self.block(depth - 1, in_loop), "else:", *self.block(depth - 1, in_loop)]
        self.names += 1
        i = f"i{self.names}"
        head = self.pick(
            *[f"for {i} in range({bounds}):" for bounds in ("6", "1, 5", "5, -1, -2", "{I}")],
            f"for {i} in numba.prange(4):",
            f"for {i}, {{N}} in enumerate({{R}}):",
            f"for {i}, (r, t) in enumerate(zip({{R}}, {{R}}[1:])):",
            f"{i} = 0\nwhile {i} < 5 and {{L}} < 0.83:\n    {i} += 1",
            f"for {i} in range(1, 5):\n    {{W}}[{i}] = math.sin({{R}}[{i} - 1] + {{L}} * u[{i} + 1] - u[{i}])",
        )
        self.counters.append(i)
        body = self.block(depth - 1, True)
        self.counters.pop()
        return [*head.splitlines(), *body]


def generated(seed):
    """The text of a function of x[6], y[3, 6] and p that gives a number and a vector, and the function."""
    writer = Writer(seed)
    first = ["u, v, w, m, r, s, t = x * p, y[0].copy(), np.zeros(6), np.sin(y), p, x[0], 0.0"]
    body = [line for _ in range(5) for line in writer.statement(3, False)]
    last = ["return r + s * t + np.sin(m).sum(), u + v * w"]
    text = "def program(x, y, p):\n" + "".join(f"    {line}\n" for line in first + body + last)
    scope = {"np": np, "math": math, "numba": numba, "blend": blend, "search": search, "__name__": "generated"}
    exec(text, scope)
    return text, scope["program"]
