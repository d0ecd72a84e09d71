"""Whole training steps of each kind of model compile, and agree with the uncompiled step."""

import pytest

import numbagrad as ng
import numbagrad.nn.functional as F
from numbagrad import distributions, nn, optim
from numbagrad.utils.checkpoint import checkpoint
from tests.compiler.twins import same_compiled, state_of


def convolutional():
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Dropout2d(0.2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)),
    )
    return model, lambda: F.cross_entropy(model(ng.randn(4, 2, 8, 8)), ng.randint(3, (4,)), label_smoothing=0.1)


def recurrent():
    model = nn.ModuleList([nn.Embedding(9, 4), nn.LSTM(4, 5, 2, dropout=0.1, bidirectional=True)])
    return model, lambda: model[1](model[0](ng.randint(9, (6, 3))))[0].square().mean()


def transformer():
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    return model, lambda: model(ng.randn(3, 5, 8), mask)[:, -1, 0].exp().mean()


def policy():
    model = nn.Linear(4, 3)

    def loss():
        scores = model(ng.randn(7, 4))
        choice, noise = distributions.Categorical(logits=scores), distributions.Normal(scores, scores.exp())
        spread = distributions.kl_divergence(noise, distributions.Normal(0.0, 1.0)) + noise.rsample()
        return (choice.log_prob(choice.sample()) - choice.entropy()).mean() + spread.mean()

    return model, loss


def gaussian_process():
    model = nn.ParameterDict({"scale": nn.Parameter(ng.ones((), dtype=ng.float64))})

    def loss():
        x = ng.randn(6, 2, dtype=ng.float64)
        factor = ng.linalg.cholesky(ng.exp(-model["scale"] * ng.cdist(x, x) ** 2) + ng.eye(6))
        return ng.einsum("ij,ij->", x, ng.cholesky_solve(x, factor)) + factor.diagonal().log().sum()

    return model, loss


def graph_network():
    model, edges = nn.Linear(4, 4), ng.randint(6, (2, 15))

    def loss():
        nodes = ng.randn(6, 4)
        gathered = ng.zeros(6, 4).index_add_(0, edges[1], checkpoint(model, nodes[edges[0]], use_reentrant=False))
        gathered[0] = gathered[[1, 2]].sum(0)
        return gathered.topk(2).values.tanh().mean()

    return model, loss


@pytest.mark.parametrize("make", [convolutional, recurrent, transformer, policy, gaussian_process, graph_network])
def test_training_step(make):
    def scenario(wrap):
        model, loss_of = make()
        optimizer = optim.SGD(model.parameters(), 0.05, momentum=0.9)

        @wrap
        def step():
            loss = loss_of()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return [step() for _ in range(5)], state_of(model)

    same_compiled(scenario, recordings=2)
