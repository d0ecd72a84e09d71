"""Fit a damped pendulum's parameters to noisy measurements. SciPy searches, and a compiled function gives it the loss
and its gradient, differentiated through every step of the integrator.
"""

import time

import scipy.optimize

import numbagrad as torch

STEP, STEPS = 0.05, 40
TRUTH = {"stiffness": 4.0, "damping": 0.35}


def swing(parameters, angle):
    """The angles over time, by the midpoint rule, for pendulums that are let go from rest."""
    stiffness, damping = parameters
    speed, angles = torch.zeros_like(angle), []
    for _ in range(STEPS):
        half_angle = angle + STEP / 2 * speed
        half_speed = speed - STEP / 2 * (stiffness * angle.sin() + damping * speed)
        angle = angle + STEP * half_speed
        speed = speed - STEP * (stiffness * half_angle.sin() + damping * half_speed)
        angles.append(angle)
    return torch.stack(angles)


@torch.compile(fullgraph=True)
def value_and_gradient(parameters, start, measured):
    parameters = parameters.detach().requires_grad_()
    loss = (swing(parameters, start) - measured).square().mean()
    return loss.detach(), torch.autograd.grad(loss, parameters)[0]


def main():
    torch.manual_seed(0)
    start = torch.linspace(0.2, 2.5, 16, dtype=torch.float64)
    measured = swing(TRUTH.values(), start)
    measured += 0.02 * torch.randn_like(measured)

    def objective(guess):
        loss, gradient = value_and_gradient(torch.tensor(guess), start, measured)
        return loss.item(), gradient.numpy()

    began = time.perf_counter()
    fit = scipy.optimize.minimize(objective, [1.0, 1.0], jac=True, method="L-BFGS-B", bounds=[(0, None)] * 2)
    print(f"loss {fit.fun:.2e} after {fit.nfev} evaluations in {time.perf_counter() - began:.2f} s")
    for (name, truth), value in zip(TRUTH.items(), fit.x, strict=True):
        print(f"{name} {value:.3f} (truly {truth})")


if __name__ == "__main__":
    main()
