"""Wrote the files in this folder, with numbagrad 0.1.0: python tests/serialization/version_1/make.py

Each holds things, and what `observe` gave for them then. They stand for users' files, so they are never written again.
"""

import contextlib
import lzma
import pickle
from pathlib import Path
from types import FunctionType

import torch

import numbagrad as ng
from numbagrad import nn

HERE = Path(__file__).parent
NAMESPACES = {"": ng, "functional": nn.functional, "linalg": ng.linalg, "special": ng.special}
THEIRS = {"": torch, "functional": torch.nn.functional, "linalg": torch.linalg, "special": torch.special}


def things():
    ng.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.utils.spectral_norm(nn.Linear(4, 4)))
    optimizer = ng.optim.RMSprop(model[0].parameters(), momentum=0.5)
    scheduler = ng.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9)
    model(x := ng.randn(3, 4)).square().sum().backward()
    optimizer.step()
    scheduler.step()
    return {
        "tensors": [x, x.t()[1:], x.half(), x.bfloat16(), x > 0, x.long(), nn.Parameter(x)],
        "descriptions": [x.shape, x.dtype, x.device, x.layout, ng.channels_last, ng.FloatTensor, x.max(0)],
        "layers": [model[:2], nn.GRU(4, 2), nn.LazyLinear(2), nn.TransformerEncoderLayer(4, 2, 4, activation=ng.tanh)],
        "training": [optimizer, scheduler, ng.amp.GradScaler(enabled=False)],
        "random": [ng.Generator().manual_seed(3), ng.distributions.Gamma(x.abs(), 2.0)],
    }


def observe(value):
    """Plain data that shows whether a thing works. It uses the thing up."""
    ng.manual_seed(0)
    if isinstance(value, dict | list | tuple):
        return [observe(item) for item in (value.values() if isinstance(value, dict) else value)]
    if isinstance(value, ng.Tensor):
        return [type(value).__name__, str(value.dtype), value.requires_grad, value.tolist()]
    if isinstance(value, nn.Module):
        return observe(value.eval()(ng.linspace(-1, 1, 12).view(3, 4)))
    if isinstance(value, ng.optim.Optimizer):
        return observe(value.state_dict()["state"])
    if isinstance(value, ng.optim.lr_scheduler.LRScheduler):
        return value.step() or value.get_last_lr()
    if isinstance(value, ng.Generator):
        return observe(ng.rand(2, generator=value))
    if isinstance(value, ng.distributions.Distribution):
        return observe(value.log_prob(ng.ones(())))
    return value.is_enabled() if isinstance(value, ng.amp.GradScaler) else str(value)


def references():
    """The pickle of each of PyTorch's functions and classes that has one."""
    found = {}
    for space, module in NAMESPACES.items():
        for name, value in list(vars(module).items()):
            if isinstance(value, type | FunctionType) and name[0] != "_" and hasattr(THEIRS[space], name):
                with contextlib.suppress(pickle.PicklingError, AttributeError):
                    found[space, name] = pickle.dumps(value)
    return found


if __name__ == "__main__":
    assert ng.__version__ == "0.1.0"
    contents = {"things": things(), "observed": observe(things())}
    (HERE / "plain.pickle").write_bytes(pickle.dumps(contents))
    ng.save(contents, HERE / "zip.pt")
    ng.save(contents, HERE / "legacy.pt", _use_new_zipfile_serialization=False)
    ng.save(contents["things"]["random"], HERE / "random.pt", _use_new_zipfile_serialization=False)
    (HERE / "references.pickle.xz").write_bytes(lzma.compress(pickle.dumps(references())))
