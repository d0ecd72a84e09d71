"""Random equations, valid and not, against PyTorch."""

import random

import pytest

from tests.oracle import LIBRARIES, agree, assert_same, gradients, normal


def random_case(rng):
    sizes, hidden = {letter: rng.choice([1, 2, 3, 3, 5]) for letter in "abcZ"}, [2, 3]
    terms, shapes = [], []
    for _ in range(rng.randint(1, 4)):
        labels = rng.choices("abcZ", k=rng.randint(0, 3))
        own = {letter: 1 if rng.random() < 0.1 else n for letter, n in sizes.items()}
        shape = [own[letter] for letter in labels]
        if rng.random() < 0.3:
            at = rng.randint(0, len(labels))
            labels[at:at], shape[at:at] = ["..."], hidden[rng.randint(0, 2) :]
        terms.append("".join(labels))
        shapes.append(shape)
    equation = ",".join(terms)
    if rng.random() < 0.7:
        used = sorted(set(equation) - set(",.")) + ["..."]
        equation += "->" + "".join(rng.sample(used, rng.randint(0, len(used))))
    return equation, shapes


def mutated(rng, equation):
    at = rng.randint(0, len(equation))
    return equation[:at] + rng.choice([*" ,.->aZq1é", "...", "->", ""]) + equation[at + rng.randint(0, 1) :]


def evaluate(library, equation, shapes):
    operands = [normal(library, *shape, dtype="float64", requires_grad=True, seed=i) for i, shape in enumerate(shapes)]
    result = library.einsum(equation, *operands)
    return result, gradients(library, result, operands)


@pytest.mark.parametrize("seed", range(4))
def test_random_equations(seed):
    rng = random.Random(seed)
    for _ in range(150):
        equation, shapes = random_case(rng)
        equation = mutated(rng, equation) if seed % 2 else equation
        ours, theirs = LIBRARIES
        try:
            expected = evaluate(theirs, equation, shapes)
        except (RuntimeError, ValueError, KeyError):  # which one depends on whether PyTorch finds opt_einsum
            with pytest.raises(RuntimeError, match="einsum"):
                evaluate(ours, equation, shapes)
        else:
            assert_same(evaluate(ours, equation, shapes), expected)


def test_sublists_and_a_list_of_operands():
    def program(library):
        a, b = normal(library, 2, 3, 4), normal(library, 4, 5)
        return library.einsum(a, [..., 0], b, [0, 30], [30, ...]), library.einsum("bij,jk", [a, b])

    agree(program)
