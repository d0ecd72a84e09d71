"""Small models of the common kinds. Kernels do not depend on sizes, so large models use the same ones."""

from collections.abc import Callable

import numbagrad
from numbagrad import Tensor, nn, optim

CLASSES = 10


def _mlp(batch: int) -> tuple[nn.Module, Tensor]:
    layers = [nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 64), nn.Tanh(), nn.Linear(64, CLASSES)]
    return nn.Sequential(*layers), numbagrad.randn(batch, 64)


def _cnn(batch: int) -> tuple[nn.Module, Tensor]:
    first = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1)]
    head = [nn.Conv2d(32, 32, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, CLASSES)]
    return nn.Sequential(*first, *second, *head), numbagrad.randn(batch, 1, 28, 28)


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.gru = nn.LSTM(32, 32, batch_first=True), nn.GRU(32, 32, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.gru(self.lstm(x)[0])[0]


def _on_tokens(body: nn.Module, batch: int) -> tuple[nn.Module, Tensor]:
    model = nn.Sequential(nn.Embedding(50, 32), body, nn.Flatten(), nn.Linear(16 * 32, CLASSES))
    return model, numbagrad.randint(50, (batch, 16))


MODELS: dict[str, Callable[[int], tuple[nn.Module, Tensor]]] = {
    "mlp": _mlp,
    "cnn": _cnn,
    "rnn": lambda batch: _on_tokens(_Recurrent(), batch),
    "transformer": lambda batch: _on_tokens(
        nn.TransformerEncoderLayer(32, 4, 64, 0.1, "gelu", batch_first=True), batch
    ),
}


def train(name: str) -> None:
    """Two steps with each common optimizer, then an evaluation, at a small batch size and a large one."""
    for batch in (8, 256):
        model, x = MODELS[name](batch)
        labels, parameters = numbagrad.randint(CLASSES, (batch,)), list(model.parameters())
        optimizers = [optim.SGD(parameters), optim.SGD(parameters, momentum=0.9), optim.Adam(parameters)]
        for optimizer in [*optimizers, optim.AdamW(parameters)] * 2:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
        with numbagrad.no_grad():
            (model.eval()(x).argmax(1) == labels).sum().item()
