"""A neural ODE through torchdiffeq, differentiated through the solver and by its adjoint."""

import sys

import torch
from torch import nn
from torchdiffeq import odeint, odeint_adjoint


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 50), nn.Tanh(), nn.Linear(50, 2))

    def forward(self, t, y):
        return self.net(y**3)


torch.manual_seed(0)
field, start, times = Field(), torch.randn(20, 1, 2), torch.linspace(0.0, 0.25, 10)
for _ in range(int(sys.argv[1])):
    for solve in (odeint, odeint_adjoint):
        for method in ("dopri5", "rk4"):
            field.zero_grad()
            loss = torch.mean(torch.abs(solve(field, start, times, method=method, rtol=1e-5, atol=1e-6) - 1))
            loss.backward()
            print(f"loss {loss:.6f}, gradients", *[f"{p.grad.norm():.6f}" for p in field.parameters()])
