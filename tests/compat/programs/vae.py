"""A variational autoencoder of noisy stripes."""

import sys

import torch
import torch.utils.data
from torch import nn, optim
from torch.nn import functional as F


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 200), nn.ReLU(inplace=True), nn.Linear(200, 40))
        self.decoder = nn.Sequential(nn.Linear(20, 200), nn.ReLU(True), nn.Linear(200, 784), nn.Sigmoid())

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        z = mean + torch.randn_like(mean) * torch.exp(0.5 * log_variance)
        return self.decoder(z).view_as(x), mean, log_variance


torch.manual_seed(0)
device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else torch.device("cpu")
rows, columns = torch.meshgrid(torch.arange(28), torch.arange(28), indexing="ij")
images = (torch.sin(torch.rand(512, 1, 1, 1) * rows + torch.rand(512, 1, 1, 1) * columns) + 1) / 2
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images), batch_size=128, shuffle=True)
model = VAE().to(device)
optimizer = optim.Adam(model.parameters(), lr=1e-3)

for _ in range(int(sys.argv[1])):
    total = 0
    for (data,) in loader:
        optimizer.zero_grad()
        decoded, mean, log_variance = model(data.to(device, non_blocking=True))
        divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
        loss = F.binary_cross_entropy(decoded, data, reduction="sum") + divergence
        loss.backward()
        total += loss.item()
        optimizer.step()
    print(f"loss {total / len(loader.dataset):.4f}")

with torch.inference_mode():
    print(f"brightness {model.decoder(torch.randn(64, 20)).cpu().mean():.5f}")
