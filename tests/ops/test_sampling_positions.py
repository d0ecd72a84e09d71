"""`grid_sample` and `interpolate` where rounding, a border or a fractional scale decides which elements they read."""

import numpy as np
import pytest

from tests.oracle import agree, gradients, normal

PADDINGS = ["zeros", "border", "reflection"]
MODES = [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3), ("nearest", 3)]


def warped(library, image, grid, *settings):
    leaves = image.requires_grad_(), grid.requires_grad_()
    result = library.nn.functional.grid_sample(*leaves, *settings)
    return result, gradients(library, result, leaves)


def as_grid(library, points):
    return library.from_numpy(points.astype("float32").reshape(1, *[1] * (points.shape[1] - 1), *points.shape))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("mode", "rank"), MODES)
def test_grid_sample_at_centres_edges_and_mirror_images(mode, rank, padding, aligned):
    for sizes in [(4, 8, 2)[:rank], (7, 1, 6)[:rank]]:
        extents = np.array(sizes[::-1])
        halves = np.random.default_rng(0).integers(-4 * extents, 6 * extents, (300, rank))
        points = (halves - (extents - 1)) / np.maximum(extents - aligned, 1)
        agree(lambda lib: warped(lib, normal(lib, 1, 2, *sizes), as_grid(lib, points), mode, padding, aligned))  # noqa: B023


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("shape", [(2, 3, 28, 28), (1, 2, 7, 10), (1, 2, 3, 5, 6)])
def test_the_gradient_of_an_identity_transform(shape, padding, aligned):
    def program(library):
        F, rank = library.nn.functional, len(shape) - 2
        theta = library.eye(rank, rank + 1).repeat(shape[0], 1, 1).requires_grad_()
        result = F.grid_sample(
            normal(library, *shape), F.affine_grid(theta, shape, aligned), "bilinear", padding, aligned
        )
        return result, gradients(library, result, [theta])

    agree(program)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("mode", "rank"), MODES)
def test_grid_sample_of_what_is_not_finite(mode, rank, padding):
    """Results alone: PyTorch's backward pass can crash on these."""

    def program(library):
        rng, image = np.random.default_rng(0), normal(library, 1, 2, *(5, 6, 4)[:rank])
        points = rng.uniform(-2, 2, (200, rank))
        points[:30, 0] = rng.choice([np.nan, np.inf, -np.inf], 30)
        image.view(-1)[0] = np.nan
        return library.nn.functional.grid_sample(image, as_grid(library, points), mode, padding, False)

    agree(program)


def resized(library, shape, dtype, last=False, **options):
    x = normal(library, *shape, dtype=dtype)
    x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x).requires_grad_()
    result = library.nn.functional.interpolate(x, **options)
    return result, gradients(library, result, [x])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 2, 5), {"scale_factor": 2.1}),
        ((1, 2, 5), {"scale_factor": 1.1}),
        ((1, 2, 5), {"scale_factor": 2.1, "recompute_scale_factor": True}),
        ((1, 1, 236), {"size": 687}),
        ((1, 2, 5, 59), {"scale_factor": (2.1, 2.0)}),
        ((1, 2, 5, 60), {"scale_factor": (2.1, 2.0)}),
        ((1, 3, 5, 60), {"scale_factor": (2.1, 2.0), "last": True}),
        ((1, 4, 5, 60), {"scale_factor": (2.1, 2.0), "last": True}),
        ((1, 5, 1, 81), {"size": (3, 267)}),
        ((1, 2, 3, 4, 5), {"scale_factor": (2.1, 0.7, 1.01)}),
        ((1, 4, 3, 4, 5), {"scale_factor": (2.1, 0.7, 1.01), "last": True}),
        ((1, 2, 7, 14, 6), {"size": (14, 23, 7)}),
    ],
)
def test_nearest_elements(shape, options, mode, dtype):
    agree(lambda library: resized(library, shape, dtype, mode=mode, **options))


@pytest.mark.parametrize("factors", [(1.1, 2.1), (1.1, 1.01), (0.7, 1.3)])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_smooth_modes_with_fractional_scales(mode, antialias, factors):
    agree(lambda lib: resized(lib, (1, 2, 5, 6), "float64", scale_factor=factors, mode=mode, antialias=antialias))


@pytest.mark.parametrize("upstream", [-1.0, 1.0, float("nan")])
def test_a_gradient_on_the_border_is_multiplied_by_zero(upstream):
    def program(library):
        grid = library.tensor([[[[-1.0, 0], [1, 0], [3, 0]]]], requires_grad=True)
        image = library.tensor([[[[1.0, 2, 4, 8]]]])
        result = library.nn.functional.grid_sample(image, grid, padding_mode="border", align_corners=True)
        result.backward(library.full_like(result, upstream))
        return repr(grid.grad[..., 0].tolist())

    agree(program)
