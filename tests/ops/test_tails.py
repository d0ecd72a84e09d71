"""Far from zero, results and gradients keep at least the relative accuracy of PyTorch's, element by element."""

import numpy as np
import pytest
import scipy.special
import torch

import numbagrad
from tests.oracle import assert_same, gradients, to_numpy

STEPS = np.geomspace(2.0**-20, 80, 200)
LOGITS = np.concatenate([-STEPS, [0], STEPS]).astype("float32").astype("float64")


def with_slope(library, function, dtype):
    x = library.tensor(LOGITS, dtype=getattr(library, dtype), requires_grad=True)
    y = function(library, library.nn.functional, x)
    return np.array([to_numpy(y), to_numpy(library.autograd.grad(y.sum(), x)[0])], "float64")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("weight", [None, 0.25, 7.0])
@pytest.mark.parametrize("label", [0, 1])
def test_the_logit_loss_keeps_both_tails(label, weight, dtype):
    def loss(t, f, x):
        positive = weight and x.new_full((1,), weight)
        return f.binary_cross_entropy_with_logits(x, t.full_like(x, label), reduction="none", pos_weight=positive)

    sign, factor = (-1, weight or 1) if label else (1, 1)
    exact = factor * np.array([np.logaddexp(0, sign * LOGITS), sign * scipy.special.expit(sign * LOGITS)])
    np.testing.assert_allclose(with_slope(numbagrad, loss, dtype), exact, rtol=8 * np.finfo(dtype).eps)


def test_the_logit_loss_has_its_curvature_at_zero():
    def curvature(t):
        x, labels = t.zeros(3, requires_grad=True), t.tensor([0, 0.3, 1], requires_grad=True)
        loss = t.nn.functional.binary_cross_entropy_with_logits(x, labels, pos_weight=t.tensor(3.0))
        return gradients(t, gradients(t, loss, [x, labels], create_graph=True), [x, labels])

    assert_same(curvature(numbagrad), curvature(torch))


def against_zero(t, x):
    return t.stack([x, t.zeros_like(x)], 1)


def first_class(t, x):
    return t.zeros_like(x, dtype=t.int64)


ELEMENTWISE = "softplus logsigmoid sigmoid tanh silu mish elu selu celu gelu softsign tanhshrink"
FUNCTIONS = {name: lambda t, f, x, name=name: getattr(f, name)(x) for name in ELEMENTWISE.split()} | {
    "gelu-tanh": lambda t, f, x: f.gelu(x, approximate="tanh"),
    "glu": lambda t, f, x: f.glu(t.stack([t.ones_like(x), x]), 0)[0],
    "expm1": lambda t, f, x: x.expm1(),
    "log1p": lambda t, f, x: x.exp().log1p(),
    "logaddexp": lambda t, f, x: x.logaddexp(t.zeros_like(x)),
    "logsumexp": lambda t, f, x: against_zero(t, x).logsumexp(1),
    "logcumsumexp": lambda t, f, x: against_zero(t, x).logcumsumexp(1)[:, 1],
    "softmax": lambda t, f, x: against_zero(t, x).softmax(1)[:, 0],
    "log_softmax": lambda t, f, x: against_zero(t, x).log_softmax(1)[:, 0],
    "log_ndtr": lambda t, f, x: t.special.log_ndtr(x / 8),
    "cross_entropy": lambda t, f, x: f.cross_entropy(against_zero(t, x), first_class(t, x), reduction="none"),
    "soft_margin": lambda t, f, x: f.soft_margin_loss(x, t.ones_like(x), reduction="none"),
    "multilabel-0": lambda t, f, x: f.multilabel_soft_margin_loss(x[:, None], x.new_zeros(1), reduction="none"),
    "multilabel-1": lambda t, f, x: f.multilabel_soft_margin_loss(x[:, None], x.new_ones(1), reduction="none"),
    "probabilities-0": lambda t, f, x: f.binary_cross_entropy((-x.abs()).sigmoid(), t.zeros_like(x), reduction="none"),
    "Bernoulli-0": lambda t, f, x: t.distributions.Bernoulli(logits=x).log_prob(t.zeros_like(x)),
    "Bernoulli-1": lambda t, f, x: t.distributions.Bernoulli(logits=x).log_prob(t.ones_like(x)),
    "Bernoulli-entropy": lambda t, f, x: t.distributions.Bernoulli(logits=x + x.detach().sign()).entropy(),
    "Binomial-0": lambda t, f, x: t.distributions.Binomial(1, logits=x).log_prob(t.zeros_like(x)),
    "Binomial-1": lambda t, f, x: t.distributions.Binomial(1, logits=x).log_prob(t.ones_like(x)),
    "NegativeBinomial": lambda t, f, x: t.distributions.NegativeBinomial(1, logits=x).log_prob(t.zeros_like(x)),
    "Geometric": lambda t, f, x: t.distributions.Geometric(logits=x).log_prob(t.zeros_like(x)),
    "Categorical": lambda t, f, x: t.distributions.Categorical(logits=against_zero(t, x)).log_prob(first_class(t, x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_tails_are_no_worse_than_pytorch_s(name):
    exact, theirs = (with_slope(torch, FUNCTIONS[name], dtype) for dtype in ("float64", "float32"))
    ours = with_slope(numbagrad, FUNCTIONS[name], "float32")
    # PyTorch's worst relative error nearby, since any one element may be right by luck.
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(abs(theirs - exact) / abs(exact), nan=1)
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(errors, [(0, 0), (4, 4)]), 9, 1).max(-1)
    allowed = np.maximum(4 * nearby, 2e-5) * abs(exact) + np.finfo("float32").tiny
    wrong = ~(abs(ours - exact) <= allowed) & (nearby < 0.1)
    assert not wrong.any(), f"values at {LOGITS[wrong[0]].round(3)}, slopes at {LOGITS[wrong[1]].round(3)}"
