"""Inference under `compile`, beside ONNX Runtime, which needs `pip install onnxruntime onnx`.

ONNX Runtime gets PyTorch's export of the same model, and its default settings. It cannot be held to AVX2. The race is
that of `benchmarks.steps`.
"""

import io
import sys
import warnings

from benchmarks.real import built
from benchmarks.steps import main

NAMES = ("resnet50_infer", "mobilenet_infer", "bert_infer", "minilm_query")


def onnx_runtime(model, x):
    import onnxruntime
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), exported := io.BytesIO(), input_names=["x"], dynamo=False)
    session = onnxruntime.InferenceSession(exported.getvalue())
    return lambda x: session.run(None, {"x": x.numpy()})[0]


def inference_step(contender, name):
    from benchmarks.library import torch

    model, x, *_ = built(name)
    model.eval()
    if contender == "onnxruntime":
        run = onnx_runtime(model, x)
        return lambda: float(abs(run(x)).mean())
    run = torch.compile(model, fullgraph=True) if contender.endswith("compile") else model
    return torch.no_grad()(lambda: float(abs(run(x).numpy()).mean()))


if __name__ == "__main__":
    sys.exit(main(__doc__, NAMES, inference_step, ("numbagrad", "numbagrad.compile", "torch", "onnxruntime"), rounds=5))
