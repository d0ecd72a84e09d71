"""Random integer and float programs: wherever a template's guards hold, it gives what Python does."""

import copy
import math
import operator
import pickle
import random
import struct

import numpy as np
import pytest

from numbagrad import symbols
from numbagrad.core.plans.keys import evaluator_for, signature_of
from numbagrad.core.plans.templates import Templates, traced

BINARY = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.truediv] * 2
BINARY += [min, max, symbols.lesser, symbols.greater, operator.lt, operator.le, operator.eq, operator.ne]
BINARY += [lambda a, b: a or b, lambda a, b: divmod(a, b)[1], lambda a, b: a * b // b, lambda a, b: a if a == b else 7]
UNARY = [abs, operator.neg, math.floor, math.ceil, math.trunc, round, int, float, lambda a: a**2, lambda a: a**-0.5]
UNARY += [lambda a: a & -8, lambda a: a & 7, lambda a: a | 1, lambda a: a >> 2, lambda a: a << 40, operator.invert]
UNARY += [lambda a: a.bit_length(), lambda a: symbols.apply(math.log, a), lambda a: 0.5**a, lambda a: a < 2**62]
CONSTANTS = [0, 1, 2, 3, 16, -1, -4, 0.5, -0.0, 1e300]
VALUES = [0, 1, 2, 3, 4, 5, 8, 15, 16, 17, 100, -1, -3, 2**31, 2**52, 2**60]


def random_program(rng):
    steps = [(rng.choice(BINARY if rng.random() < 0.7 else UNARY), rng.random(), rng.random()) for _ in range(7)]
    constants = rng.sample(CONSTANTS, 2)

    def program(*inputs):
        values = [*constants, *inputs]
        for function, *places in steps:
            operands = [values[int(place**0.5 * len(values))] for place in places]
            values.append(function(*operands[: 2 if function in BINARY else 1]))
        return tuple(values[2:])

    return program


def outcome(program, *inputs):
    try:
        return repr(program(*inputs))
    except (ArithmeticError, AttributeError, TypeError, ValueError):
        return None


def numbers_of(key):
    return *key[:-1], struct.unpack("d", key[-1])[0]


def on_symbols(program, key, inputs):
    *integers, words = inputs.symbolic(key)
    return program(*integers, symbols.float_from_bits(words[0]))


@pytest.mark.parametrize("seed", range(10))
def test_templates_agree_with_python(seed):
    rng, fitted = random.Random(seed), 0
    for _ in range(40):
        program, templates = random_program(rng), Templates()
        find = templates.finder(lambda _: None)
        for _ in range(60):
            key = *rng.choices(VALUES, k=2), struct.pack("d", rng.choice([0.0, -0.0, 0.25, 3.0, -7.5, math.inf]))
            expected, got = outcome(program, *numbers_of(key)), find(key)
            assert got is None or repr(got) == expected
            fitted += got is not None
            if got is None and expected and max(key[:2]) < 2**53:
                templates.add(signature_of(key), traced(lambda inputs, key=key, f=program: on_symbols(f, key, inputs)))
    assert fitted > 200


def test_one_template_serves_arithmetic_with_no_branch():
    def program(n, m):
        return (n * 4) * m - n * (m * 4), (n * m * 8 + 5) // 8, symbols.greater(-(-n // 64), 1), n / 2

    templates = Templates()
    templates.add(signature_of((0, 0)), traced(lambda inputs: program(*inputs.symbolic((5, 7)))))
    for key in [(0, 0), (1, 9), (4097, -3)]:
        assert templates.finder(lambda _: None)(key) == program(*key)


USES = [
    lambda n: list(range(n)),
    lambda n: "ab" * n,
    lambda n: [5, 6, 7, 8, 9][n],
    lambda n: {3: "three"}.get(n),
    lambda n: f"{n:03d} {n} {n!r}" + "%d %s %.1f" % (n, n, n),  # noqa: UP031
    lambda n: (np.float32(2) * n, np.sqrt(n), np.prod([n, 2]), np.arange(n).tolist(), n + np.int8(1)),
    lambda n: (math.sqrt(n), math.comb(n, 2), 2**n, n ^ 1, complex(n), n.real, n * 1j),
    lambda n: (pickle.loads(pickle.dumps(n)), copy.deepcopy([n])),
]


@pytest.mark.parametrize("use", USES)
def test_any_other_use_pins_a_symbol(use):
    templates = Templates()
    templates.add(signature_of((0,)), traced(lambda inputs: repr(use(inputs.symbolic(3)))))
    find = templates.finder(lambda _: None)
    assert (find((3,)), find((4,))) == (repr(use(3)), None)


def test_off_its_tape_a_symbol_is_a_number():
    with symbols.Tape().recording() as tape:
        tape.next_input()
        half = (n := symbols.symbol_for(tape, 9)) / 2
        assert isinstance(n, int) and isinstance(half, float) and not isinstance(half, int)
    assert (type(n + 1), n + 1, half * 2, hash(n), n > 3) == (int, 10, 9.0, 9, True)
    assert not tape.guards
    assert evaluator_for(tape, [5])(half) == 2.5
