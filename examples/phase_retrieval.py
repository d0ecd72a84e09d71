"""Recover a complex image from the magnitudes of its diffraction patterns, which have lost their phases.

The fit can stall in a local minimum, so `vmap` runs it from several starts at once, and the best one is kept.
"""

import math

import numbagrad as torch

SIDE, MASKS, STARTS, STEPS = 32, 6, 4, 400


def patterns(image, masks):
    """What a detector sees, behind each mask."""
    return torch.fft.fft2(masks * image, norm="ortho").abs()


def specimen():
    """A soft disc, whose phase twists."""
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, SIDE)] * 2, indexing="ij")
    return torch.polar(torch.sigmoid(12 * (0.7 - torch.hypot(x, y))), 3 * x * y)


def relative_error(found, truth):
    """Magnitudes say nothing of the overall phase, so that is matched first."""
    turn = torch.vdot(found.flatten(), truth.flatten()).sgn()
    return ((found * turn - truth).norm() / truth.norm()).item()


def main():
    torch.manual_seed(0)
    truth = specimen()
    masks = torch.exp(2j * math.pi * torch.rand(MASKS, SIDE, SIDE))
    measured = patterns(truth, masks)
    misfits = torch.vmap(lambda image: (patterns(image, masks) - measured).square().mean())

    guesses = torch.randn(STARTS, SIDE, SIDE, dtype=torch.complex64, requires_grad=True)
    optimizer = torch.optim.Adam([guesses], lr=0.1)

    @torch.compile(fullgraph=True)
    def step():
        optimizer.zero_grad()
        losses = misfits(guesses)
        losses.sum().backward()
        optimizer.step()
        return losses.detach()

    for _ in range(STEPS):
        losses = step()
    print("misfits:", *[f"{loss:.1e}" for loss in losses.tolist()])
    print(f"relative error {relative_error(guesses.detach()[losses.argmin()], truth):.4f}")


if __name__ == "__main__":
    main()
