"""Seeded random programs of views, writes, broadcasts, reductions and products, compiled and not."""

import os
import random
import warnings

import pytest

import numbagrad as ng
from numbagrad.compiler import CompileWarning
from tests.compiler.twins import same_compiled
from tests.oracle import assert_same

PROGRAMS = int(os.environ.get("NUMBAGRAD_RANDOM_PROGRAMS", "16"))

UNARY = (
    lambda a: a.t(),
    lambda a: a.reshape(a.shape[::-1]),
    lambda a: a[a.shape[0] // 2 :],
    lambda a: a[:, ::2],
    lambda a: a[:1].expand(a.shape),
    lambda a: a.detach(),
    lambda a: a.clone(),
    lambda a: a.tanh(),
    lambda a: a * 0.5,
    lambda a: a.sum(0, keepdim=True) / 8,
    lambda a: a.mean(1, keepdim=True),
    lambda a: a.mean().view(1, 1),
    lambda a: a.softmax(1),
    lambda a: a.float().double(),
    lambda a: a + ng.rand_like(a),
)
BINARY = (
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: ng.where(a > 0.1, a, b),
    lambda a, b: (a @ b / 8).relu(),
    lambda a, b: a @ b.t() / 8,
    lambda a, b: ng.cat([a, b]),
    lambda a, b: a.add_(b),
    lambda a, b: a.mul_(b.tanh()),
    lambda a, b: a.copy_(b),
    lambda a, b: a[1:].sub_(0.5),
)


def inputs(shape):
    rows, columns = shape
    shapes = [shape, shape, (1, columns), (rows, 1), (columns, columns)]
    return [ng.randn(size, dtype=ng.float64).requires_grad_(i % 2 == 0) for i, size in enumerate(shapes)]


def run(program, arguments):
    values = list(arguments)
    for function, *operands in program:
        values.append(function(*[values[i] for i in operands]))
    loss = sum(value.sin().mean() for value in values[-4:] + values[:1])
    leaves = arguments[::2]
    return values[-1].detach().clone(), ng.autograd.grad(loss, leaves, materialize_grads=True)


def generate(rng, shape):
    """Steps are drawn at random, and kept if the program still runs."""
    program = []
    while len(program) < 14:
        function = rng.choice(rng.choice((UNARY, BINARY)))
        count = len(program) + 5
        step = (
            function,
            *[rng.choice((rng.randrange(count), count - 1)) for _ in range(function.__code__.co_argcount)],
        )
        try:
            arguments = inputs(shape)
            last, _ = run([*program, step], arguments)
        except RuntimeError:
            continue
        if last.numel() and not any(x.requires_grad for x in arguments[1::2]):
            program.append(step)
    return program


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program(seed):
    rng = random.Random(seed)
    shape = rng.choice([(4, 6), (5, 5), (96, 96), (200, 40)])
    program = generate(rng, shape)

    def scenario(wrap):
        function = wrap(lambda *arguments: run(program, arguments))
        return [(function(*arguments), arguments) for arguments in [inputs(shape) for _ in range(3)]]

    same_compiled(scenario)


def shapes_near(rng, shape):
    """A square one mostly stays square, as its program may rely on that."""
    for _ in range(12):
        rows, columns = (rng.choice([1, 2, 3, 4, 6, 7, 8, 9, 16, 17, 70]) for _ in shape)
        yield rng.choice([(rows, columns), (rows, shape[1]), (rows, rows * shape[1] // shape[0]), (rows, rows)])


@pytest.mark.parametrize("inside", [True, False], ids=["whole", "forward only"])
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program_at_other_sizes(seed, inside):
    """Some sizes are errors, and a program may serve none but its own."""

    def forward(*arguments):
        values = [x * 1 for x in arguments]
        for function, *operands in program:
            values.append(function(*[values[i] for i in operands]))
        return sum(value.sin().mean() for value in values[-4:] + values[:1])

    def outcome(function, size):
        ng.manual_seed(0)
        arguments = inputs(size)
        try:
            result = function(*arguments)
            return result if inside else ng.autograd.grad(result, arguments[::2], materialize_grads=True), arguments
        except RuntimeError as error:
            return list(str(error).encode())

    rng = random.Random(2000 + seed)
    shape = rng.choice([(4, 6), (5, 5)])
    program = generate(rng, shape)
    plain = (lambda *arguments: run(program, arguments)) if inside else forward
    compiled = ng.compile(plain, dynamic=True)
    with warnings.catch_warnings(action="ignore", category=CompileWarning):
        for size in [shape, (2 * shape[0], 2 * shape[1]), (3 * shape[0], 3 * shape[1]), *shapes_near(rng, shape)]:
            assert_same(outcome(compiled, size), outcome(plain, size), scale=1e-3)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_graph(seed):
    """The program's values are its results, and some are differentiated from outside: once, again, and twice over."""
    rng = random.Random(1000 + seed)
    program = generate(rng, (4, 6))

    def forward(*arguments):
        values = [x * 1 for x in arguments]
        for function, *operands in program:
            values.append(function(*[values[i] for i in operands]))
        results = [value.sin() for value in values[-4:]]
        return *results, results[0].sum() * results[1].sum() + arguments[0].sum()

    def scenario(wrap):
        function, choices, seen = wrap(forward), random.Random(seed), []
        for call in range(6):
            arguments = inputs((4, 6))
            *others, last = [result for result in function(*arguments) if result.requires_grad]
            loss = sum(result.square().sum() for result in [last, *others[: choices.randrange(2) * 3]])
            wanted = [*arguments[::2], *others[:1]][: 2 + choices.randrange(3)]
            grads = ng.autograd.grad(loss, wanted, create_graph=call == 4, materialize_grads=True)
            seen.append(ng.autograd.grad(grads[0].sum(), wanted, materialize_grads=True) if call == 4 else grads)
        return seen

    same_compiled(scenario, scale=1e-3)  # the values are of order 1, and some gradients cancel to nothing
