"""The functions and layers of einops."""

import torch
from einops import einsum, pack, rearrange, reduce, repeat, unpack
from einops.layers.torch import EinMix, Rearrange, Reduce

torch.manual_seed(0)
x = torch.randn(2, 3, 4, 6, requires_grad=True)
model = torch.nn.Sequential(
    Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2),
    EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=12, d=5),
    Reduce("b t d -> b d", "max"),
)
results = [
    model(x),
    torch.jit.script(model)(x),
    rearrange([x, x], "n b c h w -> (b n) w (h c)"),
    repeat(x, "b c h w -> b c (h 2) w n", n=3),
    einsum(x, x, "b c h w, b d h w -> c d"),
    *[reduce(x, "b c (h 2) w -> c h", how) for how in ("min", "max", "sum", "mean", "prod")],
    *unpack(*pack([x, x[:, 0]], "b * w"), "b * w"),
]
for y in results:
    total = (y * torch.rand(y.shape)).sum()
    print(*y.shape, total.item(), torch.autograd.grad(total, x)[0].norm().item())
