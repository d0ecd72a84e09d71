"""Four first scripts, as tutorials write them. `python -m benchmarks.short_scripts NAME` runs one."""

import math
import sys

from benchmarks.library import F, nn, torch


def fit(model, optimizer, x, y, criterion):
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=32, shuffle=True)
    for inputs, targets in loader:
        optimizer.zero_grad()
        loss = criterion(model(inputs), targets)
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        _, predicted = torch.max(model(x), 1)
    print(f"{loss.item():.4f}", (predicted == y).sum().item())


def mlp():
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 300), nn.ReLU(), nn.Dropout(0.2), nn.Linear(300, 10))
    x, y = torch.rand(300, 28, 28), torch.randint(0, 10, (300,))
    fit(model, torch.optim.Adam(model.parameters(), 1e-3), (x - x.mean()) / x.std(), y, nn.CrossEntropyLoss())


def cnn():
    layers = [nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 48, 3), nn.BatchNorm2d(48), nn.ReLU()]
    layers += [nn.Conv2d(48, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(64 * 36, 10)]
    model, x, y = nn.Sequential(*layers, nn.LogSoftmax(1)), torch.randn(300, 3, 32, 32), torch.randint(0, 10, (300,))
    fit(model, torch.optim.SGD(model.parameters(), 0.01, 0.9), x, y, F.nll_loss)


class OnTokens(nn.Module):
    def __init__(self, body, read):
        super().__init__()
        self.embedding, self.body, self.read, self.head = nn.Embedding(1000, 64), body, read, nn.Linear(64, 4)

    def forward(self, tokens):
        return self.head(self.read(self.body, self.embedding(tokens)))


def lstm():
    model = OnTokens(nn.LSTM(64, 64, 2, batch_first=True), lambda body, x: body(x)[1][0][-1])
    x, y = torch.randint(0, 1000, (300, 30)), torch.randint(0, 4, (300,))
    fit(model, torch.optim.Adam(model.parameters()), x, y, F.cross_entropy)


def transformer():
    angles = torch.arange(30).unsqueeze(1) * torch.exp(torch.arange(0, 64, 2) * (-math.log(10000.0) / 64))
    positions = torch.zeros(30, 64)
    positions[:, 0::2], positions[:, 1::2] = torch.sin(angles), torch.cos(angles)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)
    model = OnTokens(encoder, lambda body, x: body(x * math.sqrt(64) + positions).mean(dim=1))
    x, y = torch.randint(0, 1000, (300, 30)), torch.randint(0, 4, (300,))
    fit(model, torch.optim.AdamW(model.parameters(), 1e-3), x, y, F.cross_entropy)


SCRIPTS = {script.__name__: script for script in (mlp, cnn, lstm, transformer)}

if __name__ == "__main__":
    torch.manual_seed(0)
    SCRIPTS[sys.argv[1]]()
