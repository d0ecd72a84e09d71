"""A denoising diffusion model of small images, with a moving average of its weights."""

import copy
import math
import sys

import torch
import torch.nn as nn
import torch.nn.functional as F

LEVELS, WIDTH = 20, 16


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs)
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, 2 * outputs))

    def forward(self, x, time):
        scale, shift = self.time(time)[:, :, None, None].chunk(2, dim=1)
        return F.silu(self.norm(self.conv(x)) * (scale + 1) + shift)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(1, WIDTH), Block(WIDTH, WIDTH), Block(2 * WIDTH, WIDTH)])
        self.qkv, self.head = nn.Conv2d(WIDTH, 3 * WIDTH, 1, bias=False), nn.Conv2d(WIDTH, 1, 1)
        self.register_buffer("rates", torch.exp(-math.log(10000) * torch.arange(WIDTH // 2) / (WIDTH // 2)))

    def forward(self, x, level):
        angles = level[:, None].float() * self.rates[None]
        time = torch.cat((angles.sin(), angles.cos()), dim=-1)
        skip = self.blocks[0](x, time)
        h = self.blocks[1](F.avg_pool2d(skip, 2), time)
        q, k, v = self.qkv(h).flatten(2).chunk(3, dim=1)
        weights = (torch.einsum("bci,bcj->bij", q, k) * WIDTH**-0.5).softmax(dim=-1)
        h = h + (v @ weights.transpose(-1, -2)).reshape(h.shape)
        return self.head(self.blocks[2](torch.cat([F.interpolate(h, scale_factor=2), skip], 1), time))


torch.manual_seed(0)
betas = torch.linspace(1e-4, 0.2, LEVELS, dtype=torch.float64).float()
kept = torch.cumprod(1.0 - betas, axis=0)
variance = betas * (1 - F.pad(kept[:-1], (1, 0), value=1.0)) / (1 - kept)
model = UNet()
average = copy.deepcopy(model).eval().requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
scaler = torch.amp.GradScaler(enabled=False)

for _ in range(int(sys.argv[1])):
    images = (torch.rand(16, 1, 16, 1) > 0.5).float().repeat(1, 1, 1, 16) * 2 - 1
    level, noise = torch.randint(0, LEVELS, (images.size(0),)).long(), torch.randn_like(images)
    signal = kept.gather(-1, level).reshape(-1, *((1,) * (images.ndim - 1)))
    with torch.autocast("cpu", enabled=False):
        loss = F.mse_loss(model(signal.sqrt() * images + (1 - signal).sqrt() * noise, level), noise)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
    for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
        slow.data.mul_(0.9).add_(fast.data, alpha=0.1)
    print(f"loss {loss:.6f}")


@torch.no_grad()
def sample(x):
    for i in reversed(range(LEVELS)):
        predicted = average(x, torch.full((len(x),), i, dtype=torch.long))
        x = (x - betas[i] / torch.sqrt(1 - kept[i]) * predicted) * (1 - betas[i]).rsqrt()
        x += variance[i].sqrt() * torch.randn(x.shape) if i else 0
    return x.clamp_(-1, 1)


print(f"spread {sample(torch.randn(4, 1, 16, 16)).std():.5f}")
