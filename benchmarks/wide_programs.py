"""Ten training programs in ordinary PyTorch, of kinds that no kernel was tuned to, each at two sizes."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from benchmarks.library import F, nn, torch
from benchmarks.workloads import classify, labels, mlp, normal

BATCHES = 16  # in an epoch


@dataclass
class Program:
    model: nn.Module
    loss: Callable  # loss(model, *batch) -> scalar tensor
    loader: Iterable
    optimizer: str | None = "Adam"  # None for inference
    lr: float = 1e-3
    double_backward: bool = False


def loader(batch: int | None, *arrays: np.ndarray) -> Iterable:
    dataset = torch.utils.data.TensorDataset(*map(torch.from_numpy, arrays))
    return torch.utils.data.DataLoader(dataset, batch_size=batch, shuffle=True)


class Factorisation(nn.Module):
    def __init__(self, users: int, items: int, rank: int):
        super().__init__()
        self.user, self.item = nn.Embedding(users, rank), nn.Embedding(items, rank)
        self.user_bias, self.item_bias = nn.Embedding(users, 1), nn.Embedding(items, 1)

    def forward(self, user, item):
        return (self.user(user) * self.item(item)).sum(1) + (self.user_bias(user) + self.item_bias(item)).squeeze(1)


def factorisation(users: int, items: int, rank: int, batch: int) -> Program:
    """Ratings from products of embeddings, with dense gradients."""
    rows = batch * BATCHES
    data = loader(batch, labels(users, rows), labels(items, rows), normal(rows))
    return Program(Factorisation(users, items, rank), lambda m, user, item, y: F.mse_loss(m(user, item), y), data)


def conv_norm(n_in: int, n_out: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(n_in, n_out, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(n_out)]


class InvertedResidual(nn.Module):
    def __init__(self, n_in: int, n_out: int, stride: int):
        super().__init__()
        wide, self.residual = 4 * n_in, stride == 1 and n_in == n_out
        self.expand = nn.Sequential(
            *conv_norm(n_in, wide, 1), nn.ReLU6(inplace=True),
            *conv_norm(wide, wide, 3, stride, groups=wide), nn.Hardswish(),
        )  # fmt: skip
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, n_in, 1), nn.ReLU(), nn.Conv2d(n_in, wide, 1), nn.Hardsigmoid()
        )
        self.project = nn.Sequential(*conv_norm(wide, n_out, 1))

    def forward(self, x):
        y = self.expand(x)
        y = self.project(y * self.excite(y))
        return x + y if self.residual else y


def mobile_blocks(width: int) -> nn.Module:
    return nn.Sequential(
        *conv_norm(3, width, 3, 2), nn.Hardswish(),
        InvertedResidual(width, width, 1),
        InvertedResidual(width, 2 * width, 2), InvertedResidual(2 * width, 2 * width, 1),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * width, 10),
    )  # fmt: skip


def mobilenet(width: int, side: int, batch: int) -> Program:
    """Three inverted residual blocks with squeeze and excitation."""
    data = loader(batch, normal(batch * BATCHES, 3, side, side), labels(10, batch * BATCHES))
    return Program(mobile_blocks(width), classify, data, "SGD", 0.01)


class UNet(nn.Module):
    def __init__(self, width: int, classes: int):
        super().__init__()

        def twice(n_in, n_out):
            return nn.Sequential(*conv_norm(n_in, n_out, 3), nn.ReLU(), *conv_norm(n_out, n_out, 3), nn.ReLU())

        self.down1, self.down2, self.bottom = twice(1, width), twice(width, 2 * width), twice(2 * width, 4 * width)
        self.grow, self.up2 = nn.ConvTranspose2d(4 * width, 2 * width, 2, 2), twice(4 * width, 2 * width)
        self.up1, self.head = twice(3 * width, width), nn.Conv2d(width, classes, 1)

    def forward(self, x):
        fine = self.down1(x)
        coarse = self.down2(F.max_pool2d(fine, 2))
        y = self.up2(torch.cat([coarse, self.grow(self.bottom(F.max_pool2d(coarse, 2)))], dim=1))
        return self.head(self.up1(torch.cat([fine, F.interpolate(y, scale_factor=2, mode="bilinear")], dim=1)))


def unet(width: int, side: int, batch: int) -> Program:
    """Segmentation, growing once by a transposed convolution and once by interpolation."""
    data = loader(batch, normal(batch * BATCHES, 1, side, side), labels(4, batch * BATCHES, side, side))
    return Program(UNet(width, 4), classify, data, "SGD", 0.01)


def gru(hidden: int, length: int, batch: int) -> Program:
    """A bidirectional GRU of two layers that classifies sentences."""
    model = nn.ModuleDict({
        "embed": nn.Embedding(2000, hidden),
        "gru": nn.GRU(hidden, hidden, 2, batch_first=True, bidirectional=True),
        "head": nn.Linear(2 * hidden, 5),
    })  # fmt: skip

    def loss(m, words, y):
        states, _ = m["gru"](m["embed"](words))
        return F.cross_entropy(m["head"](states.mean(1)), y)

    return Program(model, loss, loader(batch, labels(2000, batch * BATCHES, length), labels(5, batch * BATCHES)))


class GraphLayer(nn.Module):
    def __init__(self, n_in: int, n_out: int):
        super().__init__()
        self.linear, self.root = nn.Linear(n_in, n_out, bias=False), nn.Linear(n_in, n_out)

    def forward(self, x, source, target, weight):
        h = self.linear(x)
        return torch.zeros_like(h).index_add_(0, target, h[source] * weight[:, None]) + self.root(x)


def graph_network(nodes: int, edges: int, width: int) -> Program:
    """Three graph convolutions by index_add, on one graph a step."""
    model = nn.ModuleList([GraphLayer(32, width), GraphLayer(width, width), GraphLayer(width, 7)])

    def loss(layers, x, edge_index, y):
        source, target = edge_index
        scale = torch.ones(len(x)).index_add_(0, target, torch.ones(len(target))).pow(-0.5)
        weight = scale[source] * scale[target]
        for layer in layers[:-1]:
            x = F.dropout(F.relu(layer(x, source, target, weight)), 0.2)
        return F.cross_entropy(layers[-1](x, source, target, weight), y)

    data = loader(None, normal(BATCHES, nodes, 32), labels(nodes, BATCHES, 2, edges), labels(7, BATCHES, nodes))
    return Program(model, loss, data)


def gaussian_process(points: int, features: int) -> Program:
    """The marginal likelihood of an exact Gaussian process, in float64."""
    shapes = {"log_length": (features,), "log_signal": (), "log_noise": ()}
    model = nn.ParameterDict({name: nn.Parameter(torch.zeros(s)) for name, s in shapes.items()}).double()

    def loss(p, x, y):
        z = x / p["log_length"].exp()
        distances = (z[:, None, :] - z[None, :, :]).pow(2).sum(-1)
        noise = p["log_noise"].exp() * torch.eye(len(x), dtype=x.dtype)
        factor = torch.linalg.cholesky(p["log_signal"].exp() * torch.exp(-0.5 * distances) + noise)
        fit = (y * torch.cholesky_solve(y, factor)).sum()
        return (0.5 * fit + factor.diagonal().log().sum()) / len(x) + 0.5 * math.log(2 * math.pi)

    x = normal(points * BATCHES, features).astype(np.float64)
    return Program(model, loss, loader(points, x, np.sin(x.sum(1, keepdims=True))), lr=1e-2)


def inference(width: int, layers: int, length: int) -> Program:
    """A transformer encoder that answers one sentence at a time."""
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(2000, width), nn.TransformerEncoder(layer, layers), nn.Linear(width, 20))
    data = loader(1, labels(2000, 16 * BATCHES, length))
    return Program(model, lambda m, words: m(words)[:, 0].softmax(-1).max(), data, optimizer=None)


def epidemic(days: int) -> Program:
    """Fit the rates of an SEIR model to daily counts, in arithmetic on single numbers."""
    model = nn.ParameterDict({"rates": nn.Parameter(torch.tensor([-0.5, -1.0, -2.0]))})

    def loss(p, observed):
        contact, onset, recovery = p["rates"].sigmoid()
        s, e, i, error = torch.tensor(0.99), torch.tensor(0.0), torch.tensor(0.01), 0
        for day in range(days):
            exposed, ill = contact * s * i, onset * e
            s, e, i = s - exposed, e + exposed - ill, i + ill - recovery * i
            error = error + (i - observed[day]) ** 2
        return error / days

    return Program(model, loss, loader(None, np.abs(0.1 * normal(BATCHES, days))))


def vae(pixels: int, hidden: int, latent: int, batch: int) -> Program:
    """A variational autoencoder with a Bernoulli likelihood."""
    model = nn.ModuleDict({
        "encode": mlp([pixels, hidden, 2 * latent], nn.ReLU), "decode": mlp([latent, hidden, pixels], nn.ReLU),
    })  # fmt: skip

    def loss(m, x):
        mean, log_variance = m["encode"](x).chunk(2, dim=1)
        z = mean + torch.exp(0.5 * log_variance) * torch.randn_like(mean)
        reconstruction = F.binary_cross_entropy(torch.sigmoid(m["decode"](z)), x, reduction="sum")
        divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
        return (reconstruction + divergence) / len(x)

    return Program(model, loss, loader(batch, labels(256, batch * BATCHES, pixels).astype(np.float32) / 255))


def contrastive(features: int, hidden: int, batch: int) -> Program:
    """Two noisy views of each sample through one encoder, each picking out its partner."""
    model = nn.Sequential(
        nn.Linear(features, hidden), nn.BatchNorm1d(hidden), nn.SiLU(), nn.Linear(hidden, hidden // 4)
    )

    def loss(encoder, x):
        z = F.normalize(torch.cat([encoder(x + 0.5 * torch.randn_like(x)) for _ in range(2)]), dim=1)
        similarity = (z @ z.T / 0.5).masked_fill(torch.eye(len(z), dtype=torch.bool), -math.inf)
        return F.cross_entropy(similarity, torch.arange(len(z)).roll(len(x)))

    return Program(model, loss, loader(batch, normal(batch * BATCHES, features)), "AdamW")


SIZES = {
    factorisation: [(1000, 1700, 16, 128), (60_000, 20_000, 64, 2048)],
    mobilenet: [(8, 32, 4), (24, 64, 16)],
    unet: [(8, 32, 2), (16, 64, 8)],
    gru: [(32, 12, 8), (128, 40, 32)],
    graph_network: [(200, 1000, 16), (10_000, 60_000, 64)],
    gaussian_process: [(64, 2), (640, 4)],
    inference: [(64, 2, 12), (384, 6, 64)],
    epidemic: [(20,), (300,)],
    vae: [(64, 64, 8, 32), (784, 512, 32, 512)],
    contrastive: [(32, 64, 32), (256, 512, 512)],
}
PROGRAMS = {
    f"{program.__name__}.{size}": functools.partial(program, *arguments)
    for program, sizes in SIZES.items()
    for size, arguments in zip(("small", "large"), sizes, strict=True)
}
