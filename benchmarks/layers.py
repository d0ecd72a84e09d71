"""Layers alone, in shapes that real models have, beside PyTorch. A ratio above 1 means that numbagrad is faster."""

import argparse
import functools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numbagrad.tools.timing import Case, Report, compare, with_backward

NOISE = np.random.default_rng(0).standard_normal(100_003)
LAYERS_AT_ONCE = 4  # the libraries take turns this often, so that a drifting machine affects both alike


class Labels(NamedTuple):
    shape: tuple
    classes: int


class Layer(NamedTuple):
    name: str
    build: Callable  # build(library) gives a module or a function
    inputs: tuple  # shapes and Labels
    dtype: str = "float32"
    channels_last: bool = False

    def tensor(self, library, spec, backward):
        if isinstance(spec, Labels):
            return library.from_numpy(np.random.default_rng(0).integers(spec.classes, size=spec.shape))
        x = library.from_numpy(np.resize(NOISE.astype(self.dtype), spec))
        layout = library.channels_last if self.channels_last else library.contiguous_format
        return x.clone(memory_format=layout).requires_grad_(backward)

    def prepare(self, backward, library):
        layer, parameters = self.build(library), []
        if isinstance(layer, library.nn.Module):
            parameters = list(layer.to(getattr(library, self.dtype)).requires_grad_(backward).parameters())
            if self.channels_last:
                layer.to(memory_format=library.channels_last)
        tensors = [self.tensor(library, spec, backward) for spec in self.inputs]
        forward = functools.partial(layer, *tensors)
        return with_backward(library, forward, tensors + parameters) if backward else forward

    def cases(self):
        shape = self.inputs[0].shape if isinstance(self.inputs[0], Labels) else self.inputs[0]
        words = [self.name, "x".join(map(str, shape)), self.dtype.replace("float32", "")]
        name = " ".join(filter(None, [*words, "channels_last" * self.channels_last]))
        return [Case(name + " +backward" * back, functools.partial(self.prepare, back)) for back in (False, True)]


def module(kind, *args, on, dtype="float32", channels_last=False, training=True, **options):
    """`nn.<kind>(*args, **options)` on one input, or on a list of them."""
    settings = ", ".join([*map(str, args), *[f"{key}={value}" for key, value in options.items()]])
    return Layer(
        f"{kind}({settings}){'' if training else '.eval()'}",
        lambda library: getattr(library.nn, kind)(*args, **options).train(training),
        tuple(on) if isinstance(on, list) else (on,),
        dtype,
        channels_last,
    )


def conv(inputs, outputs, kernel, stride, batch, side, rank=2, **options):
    """Padded to keep the size, but for the stride."""
    padding = options.pop("padding", (kernel - 1) // 2 * options.get("dilation", 1))
    on = (batch, inputs, *[side] * rank)
    return module(f"Conv{rank}d", inputs, outputs, kernel, stride, padding, on=on, **options)


def resnets():
    for batch in (1, 8):
        yield conv(3, 64, 7, 2, batch, 224)
        for width, side in ((64, 56), (128, 28), (256, 14), (512, 7)):
            yield conv(width, width, 3, 1, batch, side)
            yield conv(4 * width, width, 1, 1, batch, side)
            if side < 56:
                yield conv(width // 2, width, 3, 2, batch, 2 * side)
                yield conv(2 * width, 4 * width, 1, 2, batch, 2 * side)
    yield from (conv(256, 256, 3, 1, 8, 28, groups=32), conv(512, 512, 3, 1, 4, 28), conv(256, 256, 3, 1, 4, 56))
    for width, side in ((16, 28), (64, 7), (256, 4), (512, 2)):
        yield conv(width, width, 3, 1, 64, side)
    yield from (conv(16, 32, 3, 2, 64, 28), conv(32, 64, 3, 2, 64, 14), conv(16, 32, 1, 2, 64, 28))


def other_convolutions():
    yield from (conv(1, 32, 3, 1, 64, 28), conv(6, 16, 5, 1, 64, 14), conv(3, 64, 11, 4, 4, 224))
    yield from (conv(4, 32, 8, 4, 32, 84, padding=0), conv(32, 64, 4, 2, 32, 20, padding=0))  # Atari
    yield from (conv(4, 32, 8, 4, 1, 84, padding=0), conv(64, 64, 3, 1, 1, 9, padding=0))
    yield conv(3, 384, 16, 16, 4, 224, padding=0)  # a vision transformer's patches
    yield from (conv(32, 32, 3, 1, 1, 256), conv(128, 64, 3, 1, 2, 128), conv(32, 2, 1, 1, 2, 256))  # U-Net
    yield from (conv(64, 3, 9, 1, 1, 128), conv(256, 256, 3, 1, 2, 33, dilation=6))
    yield from (conv(3, 64, 4, 2, 32, 64), conv(128, 256, 4, 2, 32, 16), conv(512, 1, 4, 1, 32, 4, padding=0))  # DCGAN
    for batch in (1, 8):  # MobileNet and ConvNeXt
        yield from (conv(32, 32, 3, 1, batch, 112, groups=32), conv(144, 144, 3, 2, batch, 56, groups=144))
        yield from (conv(672, 672, 5, 1, batch, 14, groups=672), conv(96, 96, 7, 1, batch, 56, groups=96))
        yield from (conv(16, 96, 1, 1, batch, 112), conv(960, 160, 1, 1, batch, 7), conv(480, 120, 1, 1, batch, 1))
    yield from (conv(80, 256, 3, 1, 4, 1000, 1), conv(1, 512, 10, 5, 1, 16000, 1), conv(256, 256, 3, 2, 4, 1500, 1))
    yield from (conv(64, 64, 2, 1, 4, 4000, 1, dilation=64), conv(256, 256, 31, 1, 8, 200, 1, groups=256))
    yield from (conv(300, 100, 5, 1, 50, 40, 1), conv(8, 16, 3, 1, 1, 50, 1))
    yield from (conv(1, 16, 3, 1, 1, 64, 3), conv(32, 32, 3, 1, 2, 24, 3), conv(64, 128, 3, 2, 2, 16, 3))
    yield from (conv(64, 64, 3, 1, 8, 28, dtype="float64"), conv(32, 64, 5, 2, 8, 32, dtype="float64"))


def transposed_convolutions():
    yield module("ConvTranspose2d", 100, 512, 4, 1, 0, on=(32, 100, 1, 1))
    for inputs, outputs, side in ((512, 256, 4), (128, 64, 16), (64, 3, 32)):
        yield module("ConvTranspose2d", inputs, outputs, 4, 2, 1, on=(32, inputs, side, side))
    yield module("ConvTranspose2d", 256, 128, 4, 2, 1, on=(1, 256, 8, 8))
    yield module("ConvTranspose2d", 128, 64, 2, 2, on=(2, 128, 64, 64))
    yield module("ConvTranspose2d", 64, 32, 3, 2, 1, 1, on=(64, 64, 7, 7))
    yield module("ConvTranspose1d", 256, 128, 16, 8, 4, on=(2, 256, 256))
    yield module("ConvTranspose3d", 64, 32, 2, 2, on=(1, 64, 16, 16, 16))


def channels_last():
    for settings in ((64, 64, 3, 1, 8, 56), (256, 64, 1, 1, 8, 56), (128, 256, 3, 2, 8, 28)):
        yield conv(*settings, channels_last=True)
    yield conv(144, 144, 3, 1, 8, 56, groups=144, channels_last=True)
    for layer in (("BatchNorm2d", 64), ("GroupNorm", 32, 64), ("MaxPool2d", 3, 2, 1), ("AvgPool2d", 2)):
        yield module(*layer, on=(8, 64, 56, 56), channels_last=True)
    yield module("UpsamplingBilinear2d", 112, on=(8, 64, 56, 56), channels_last=True)


def dense():
    for batch, inputs, outputs in ((1, 64, 64), (1, 768, 3072), (8, 4096, 4096), (32, 2048, 1000), (512, 768, 3072)):
        yield module("Linear", inputs, outputs, on=(batch, inputs))
    yield from (module("Linear", 3, 64, on=(16384, 3)), module("Linear", 256, 1, on=(4096, 256)))
    yield module("Linear", 256, 256, on=(256, 256), dtype="float64")
    for rows, width, shape in ((65, 32, (1, 8)), (50257, 256, (8, 128)), (1000, 64, (64, 256))):
        yield module("Embedding", rows, width, on=Labels(shape, rows))
    for shape in ((1, 10), (256, 1000), (256, 50257), (4, 21, 128, 128)):
        yield module("CrossEntropyLoss", on=[shape, Labels(shape[:1] + shape[2:], shape[1])])
    yield module("CrossEntropyLoss", label_smoothing=0.1, on=[(256, 8000), Labels((256,), 8000)])
    yield from (module("Softmax", -1, on=(8, 12, 128, 128)), module("Softmax", 1, on=(4, 21, 128, 128)))
    yield from (module("LogSoftmax", -1, on=(1, 50257)), module("Dropout", 0.1, on=(8, 128, 768)))


def attend(batch, heads, queries, keys, depth, mask=None, key_heads=None, dtype="float32", **options):
    """`mask` is the shape of a boolean one."""

    def build(library):
        seen = mask and library.from_numpy(np.resize(NOISE, math.prod(mask)).reshape(mask) > -1)
        return functools.partial(library.nn.functional.scaled_dot_product_attention, attn_mask=seen, **options)

    words = [f"keys={keys}", *[f"mask={mask}"] * bool(mask), *[f"{key}={value}" for key, value in options.items()]]
    cache = (batch, key_heads or heads, keys, depth)
    return Layer(f"attention({', '.join(words)})", build, ((batch, heads, queries, depth), cache, cache), dtype)


def attention():
    yield from (attend(1, 4, 16, 16, 16), attend(64, 8, 49, 49, 32), attend(4, 12, 197, 197, 64))
    yield from (attend(1, 8, 2048, 2048, 64, is_causal=True), attend(1, 1, 2048, 2048, 256), attend(2, 8, 1024, 77, 40))
    yield from (attend(8, 12, 128, 128, 64, mask=(8, 1, 1, 128)), attend(2, 8, 512, 512, 64, mask=(512, 512)))
    yield from (attend(1, 12, 1, 1024, 64), attend(8, 8, 1, 100, 64), attend(1, 12, 5, 1024, 64))
    yield attend(1, 32, 1, 4096, 128, key_heads=8, enable_gqa=True)
    yield from (attend(8, 6, 256, 256, 64, dropout_p=0.1), attend(4, 4, 256, 256, 32, dtype="float64"))
    yield module("MultiheadAttention", 256, 8, on=[(100, 8, 256)] * 3)
    yield module("TransformerEncoderLayer", 256, 4, 1024, batch_first=True, on=(8, 128, 256), training=False)


def recurrent():
    for kind in ("LSTM", "GRU"):
        for steps, batch, inputs, hidden in ((100, 1, 32, 64), (50, 1, 512, 512), (35, 20, 650, 650)):
            yield module(kind, inputs, hidden, on=(steps, batch, inputs))
        yield from (module(kind, 128, 256, on=(32, 256, 128)), module(kind, 1024, 1024, on=(16, 64, 1024)))
        yield module(kind, 300, 128, 2, bidirectional=True, on=(60, 32, 300))
        yield from (module(kind + "Cell", 256, 256, on=(1, 256)), module(kind + "Cell", 512, 512, on=(64, 512)))
    yield from (module("RNN", 28, 128, on=(28, 100, 28)), module("LSTM", 1, 51, on=(200, 97, 1), dtype="float64"))


def norms():
    for shape in ((32, 64), (4096, 512), (256, 4096), (16, 256, 500), (32, 1024, 4)):
        yield module("BatchNorm1d", shape[1], on=shape)
    for shape in ((1, 64, 56, 56), (16, 64, 112, 112), (32, 2048, 7, 7), (128, 512, 2, 2), (32, 3, 64, 64)):
        yield from (module("BatchNorm2d", shape[1], on=shape, training=training) for training in (True, False))
    for shape in ((1, 768), (8, 512, 768), (8192, 32), (64, 8192)):
        yield from (module(kind, shape[-1], on=shape) for kind in ("LayerNorm", "RMSNorm"))
    yield from (module("GroupNorm", 32, 320, on=(2, 320, 64, 64)), module("GroupNorm", 1, 64, on=(1, 64, 128, 128)))
    yield from (module("GroupNorm", 8, 256, on=(64, 256, 4, 4)), module("InstanceNorm2d", 128, on=(1, 128, 64, 64)))
    yield module("LayerNorm", 512, on=(1024, 512), dtype="float64")


def resizing():
    for shape in ((1, 16, 8, 8), (8, 64, 112, 112), (64, 256, 8, 8)):
        yield from (module("MaxPool2d", 2, on=shape), module("MaxPool2d", 3, 2, 1, on=shape))
        yield from (module("AvgPool2d", 2, on=shape), module("AvgPool2d", 3, 1, 1, on=shape))
    yield from (module("MaxPool2d", 5, 1, 2, on=(1, 256, 20, 20)), module("MaxPool3d", 2, on=(2, 32, 32, 32, 32)))
    yield from (module("MaxPool1d", 4, on=(16, 128, 2000)), module("MaxPool1d", 38, on=(50, 100, 38)))
    yield from (module("AdaptiveMaxPool2d", 1, on=(8, 256, 28, 28)), module("AvgPool1d", 4, on=(16, 128, 2000)))
    yield from (
        module("AdaptiveAvgPool2d", 1, on=(32, 2048, 7, 7)),
        module("AdaptiveAvgPool2d", 6, on=(8, 256, 13, 13)),
    )
    for shape in ((1, 3, 256, 256), (8, 128, 32, 32)):
        yield from (module("Upsample", None, 2, mode, on=shape) for mode in ("nearest", "bilinear", "bicubic"))
        yield from (module(kind, 3, on=shape) for kind in ("ReflectionPad2d", "ReplicationPad2d", "ZeroPad2d"))
    yield module("Upsample", 224, None, "bilinear", on=(1, 3, 720, 1280))
    yield module("Upsample", None, 2, "trilinear", on=(1, 16, 32, 32, 32))
    yield from (module("PixelShuffle", 2, on=(4, 256, 48, 48)), module("Unfold", 3, 1, 1, on=(8, 32, 32, 32)))


SECTIONS = (resnets, other_convolutions, transposed_convolutions, channels_last)
SECTIONS += (dense, attention, recurrent, norms, resizing)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for sections' or cases' names")
    parser.add_argument("--worst", type=int, help="show only this many rows, the worst first")
    parser.add_argument("--seconds", type=float, default=0.05, help="for each figure")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    named = [(section.__name__, case) for section in SECTIONS for layer in section() for case in layer.cases()]
    cases, results = [case for section, case in named if re.search(args.pattern, f"{section} {case.name}")], []
    for start in range(0, len(cases), 2 * LAYERS_AT_ONCE):
        results += compare(cases[start : start + 2 * LAYERS_AT_ONCE], ["torch"], args.seconds).results
    if args.worst:
        results.sort(key=lambda result: result.speedup("torch") or math.inf)
    print(Report(results).table(args.worst))
    Report(results).json(args.json)


if __name__ == "__main__":
    main()
