"""A damped oscillation, fitted by a network that is held to its differential equation."""

import math
import sys

import torch
from torch import nn

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
network = nn.Sequential(nn.Linear(1, 20), nn.Tanh(), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 1))
damping = nn.Parameter(torch.tensor(0.1))
t = torch.linspace(0, 2 * math.pi, 100).unsqueeze(-1).requires_grad_(True)
measured = (torch.exp(-0.2 * t) * torch.cos(t)).detach() + 0.01 * torch.randn(t.size())
optimizer = torch.optim.LBFGS([*network.parameters(), damping], max_iter=5, line_search_fn="strong_wolfe")


def slope(y):
    return torch.autograd.grad(y, t, grad_outputs=torch.ones_like(y), create_graph=True)[0]


def closure():
    optimizer.zero_grad()
    y = network(t)
    speed = slope(y)
    loss = nn.MSELoss()(y, measured) + (slope(speed) + 2 * damping * speed + y).square().mean()
    loss.backward()
    return loss


for _ in range(int(sys.argv[1])):
    print(f"loss {optimizer.step(closure).item():.8f}, damping {damping.item():.8f}")
