"""A physics-informed network for the heat equation u_t = k u_xx on 0 < x, t < 1. It sees no solution, only the
equation, the zero ends and the start u(x, 0) = sin(pi x) + sin(3 pi x) / 2. It saves a plot beside the exact answer.
"""

import argparse
import math

from matplotlib.figure import Figure
from tqdm import trange

import numbagrad as torch
from numbagrad import nn

DIFFUSIVITY = 0.05


def exact(x, t):
    waves = ((1, math.pi), (0.5, 3 * math.pi))
    return sum(height * torch.sin(k * x) * torch.exp(-DIFFUSIVITY * k**2 * t) for height, k in waves)


class Solution(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, x, t):
        """The start and the ends hold by construction, which leaves only the equation to learn."""
        start = exact(x, torch.zeros_like(x))
        return start + 4 * t * x * (1 - x) * self.net(torch.cat([6 * x - 3, 2 * t - 1], dim=1))


def residual(model, x, t):
    x, t = x.requires_grad_(), t.requires_grad_()
    u_x, u_t = torch.autograd.grad(model(x, t).sum(), (x, t), create_graph=True)
    (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
    return u_t - DIFFUSIVITY * u_xx


@torch.no_grad()
def plot(model, path):
    """Returns the largest error."""
    figure, x, errors = Figure(figsize=(7, 4), layout="constrained"), torch.linspace(0, 1, 200)[:, None], []
    axes = figure.subplots()
    for time in (0, 0.1, 0.3, 1):
        t = torch.full_like(x, time)
        learnt, truth = model(x, t), exact(x, t)
        axes.plot(x.numpy(), learnt.numpy(), linewidth=3, label=f"network, t = {time}")
        axes.plot(x.numpy(), truth.numpy(), "k--", linewidth=1, label="exact" if time == 1 else None)
        errors.append((learnt - truth).abs().max().item())
    axes.set(xlabel="x", ylabel="u(x, t)", title="The heat equation")
    axes.legend()
    figure.savefig(path)
    return max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--plot", default="pinn.png")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = Solution()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    for _ in (progress := trange(args.steps)):
        optimizer.zero_grad()
        loss = residual(model, torch.rand(512, 1), torch.rand(512, 1)).square().mean()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.2e}", refresh=False)
    print(f"largest error {plot(model, args.plot):.4f}, plotted in {args.plot}")


if __name__ == "__main__":
    main()
