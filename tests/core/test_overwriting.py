"""What PyTorch lets a program overwrite between the forward and backward passes may be overwritten here too."""

import contextlib

import pytest
import torch

import numbagrad
from tests.distributions.test_distributions import MAKERS, NAMES
from tests.ops.test_records import RECORDS
from tests.oracle import agree, assert_same, flatten, gradients, normal, noting
from tests.records import COLUMNS, MATRIX, POSITIVE, ROW, ROWS, SIZES, Input, function

pytestmark = pytest.mark.filterwarnings("ignore:Using a target size")
SIGNS, SEQUENCES, HEADS = Input((ROWS,), -1, 2, "int64"), Input((2, ROWS, 8)), Input((2, 2, ROWS, 8))
PAIRS = Input((ROWS, ROWS), dtype="bool")
OTHERS = [
    function("ldexp", MATRIX, ROW),
    function("nn.functional.l1_loss", ROW, MATRIX, label="broadcast", kwargs={"reduction": "none"}),
    function("nn.functional.l1_loss", MATRIX, Input(dtype="int64"), label="mixed"),
    function("nn.functional.kl_div", MATRIX, MATRIX, label="logs", kwargs={"log_target": True, "reduction": "sum"}),
    function("nn.functional.poisson_nll_loss", POSITIVE, POSITIVE, args=(False,)),
    function("nn.functional.hinge_embedding_loss", Input((ROWS,)), SIGNS),
    function("nn.functional.cosine_embedding_loss", MATRIX, MATRIX, SIGNS),
    function("nn.functional.soft_margin_loss", Input((ROWS,)), Input((ROWS,), dtype="float32")),
    function("nn.functional.multilabel_soft_margin_loss", MATRIX, MATRIX),
    function("nn.functional.cross_entropy", MATRIX, POSITIVE, label="probabilities"),
    function(
        "nn.functional.cross_entropy",
        MATRIX,
        Input((ROWS,), 0, COLUMNS, "int64"),
        label="smoothed",
        kwargs={"label_smoothing": 0.1},
    ),
    function("nn.functional.scaled_dot_product_attention", SEQUENCES, SEQUENCES, SEQUENCES, label="one head"),
    function("nn.functional.scaled_dot_product_attention", HEADS, HEADS, HEADS, PAIRS, label="masked"),
    function("nn.functional.scaled_dot_product_attention", HEADS, HEADS, HEADS, args=(None, 0.5), label="dropout"),
]
# PyTorch happens to copy the batch, to make one matrix of it. Doing so too would double the product's time.
COPIED_BY_CHANCE = {("matmul-vector-batch", 1)}


def check_writes(forward, count, case):
    """`forward(library)` gives results, leaves and `count` inputs. Each input in turn is zeroed, then the results."""

    def gradients_after(library, written):
        library.manual_seed(0)
        results, leaves, inputs = forward(library)
        for x in [] if written is None else flatten(results) if written == count else [inputs[written]]:
            x.detach().zero_()
        return gradients(library, results, leaves)

    expected, untouched = gradients_after(torch, None), gradients_after(numbagrad, None)
    for written in range(count + 1):
        try:
            assert_same(gradients_after(torch, written), expected, 0)
        except (RuntimeError, AssertionError):
            continue  # PyTorch needs it too, whether or not it notices the write
        if (case, written) not in COPIED_BY_CHANCE:
            with noting(f"{case}: after overwriting {'the results' if written == count else f'input {written}'}"):
                assert_same(gradients_after(numbagrad, written), untouched, 0)


@pytest.mark.parametrize(
    "record", [record for record in RECORDS + OTHERS if record.order], ids=lambda record: record.name
)
def test_ops(record):
    floats = tuple(i for i, spec in enumerate(record.inputs) if spec.dtype is None)
    for tracked in sorted({floats, *zip(floats)}):

        def forward(library, tracked=tracked):
            inputs = [library.from_numpy(array) for array in record.arrays("float32", *SIZES["usual"])]
            leaves = [inputs[i].requires_grad_() for i in tracked]
            return record.call(library, *inputs), leaves, inputs

        check_writes(forward, len(record.inputs), record.name)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("what", ["log_prob", "rsample", "entropy", "cdf", "kl"])
def test_distributions(name, what):
    for tracked in ((0, 1), (0,), (1,)):

        def forward(t, tracked=tracked):
            x, y, u, v = (normal(t, 2, 3, dtype="float64", seed=seed) for seed in range(4))
            inputs = [x, y.div_(2).exp_(), u, v.div_(2).exp_()]
            leaves = [inputs[i].requires_grad_() for i in tracked]
            p = MAKERS[name](t, t.distributions, x, y)
            if what == "kl":
                return t.distributions.kl_divergence(p, MAKERS[name](t, t.distributions, u, v)), leaves, inputs
            inputs[2] = p.sample((4,))
            return getattr(p, what)(*inputs[2:3] * (what in ("log_prob", "cdf"))), leaves, inputs

        with contextlib.suppress(NotImplementedError):  # not every distribution has every method
            check_writes(forward, 4 if what == "kl" else 3, f"{name} tracking {tracked}")


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers(kind, batch_first):
    def forward(t):
        layer, x = getattr(t.nn, kind)(8, 8, batch_first=batch_first), normal(t, 4, 3, 8, requires_grad=True)
        return layer(x), [x, *layer.parameters()], [x]

    check_writes(forward, 1, kind)


@pytest.mark.parametrize("shapes", [[(4, 3)] * 3, [(3,), (4, 3), (4, 1)], [(4, 1), (3,), ()]], ids=str)
def test_higher_orders_see_through_what_is_saved_instead(shapes):
    def program(t):
        leaves = [normal(t, *shape, dtype="float64", seed=i, requires_grad=True) for i, shape in enumerate(shapes)]
        value, loc, scale = leaves[0] * 1, leaves[1] * 1, leaves[2].exp()
        found = [t.distributions.Normal(loc, scale).log_prob(value)]
        value.detach().zero_(), loc.detach().zero_()
        for _ in range(3):
            found.append(gradients(t, found[-1], leaves, create_graph=True))
        return found

    agree(program)


def test_compiled_steps_save_the_same():
    def step(x, target):
        loss = numbagrad.nn.functional.l1_loss(x, target) - numbagrad.distributions.Normal(x, 2).log_prob(target).sum()
        target.add_(1)
        return loss, numbagrad.autograd.grad(loss, x)

    def run(function):
        x, target = normal(numbagrad, 5, 19, requires_grad=True), normal(numbagrad, 5, 19, seed=1)
        return [function(x, target) for _ in range(4)]

    assert_same(run(numbagrad.compile(step, fullgraph=True)), run(step))


def test_an_op_in_place_copies_its_operand_before_overwriting_it():
    def program(library):
        x, exponent = (normal(library, 5, 19, seed=seed, requires_grad=True) for seed in range(2))
        y = x.clone().ldexp_(exponent) if library is numbagrad else x.ldexp(exponent)
        return y, gradients(library, y, [x, exponent])

    agree(program)
