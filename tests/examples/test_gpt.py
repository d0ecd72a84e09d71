"""Whole language models: the example, and a pretrained GPT-2 in both libraries."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.oracle import LIBRARIES, assert_same, to_numpy

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_gpt.py"


def run_example(path, *options):
    return subprocess.run(
        [sys.executable, "-X", "utf8", EXAMPLE, path, *options], capture_output=True, encoding="utf-8"
    )


def test_the_example_learns_a_sentence(tmp_path):
    path = tmp_path / "text.txt"
    path.write_bytes(("the café is open\r\n" * 60).encode("utf-8-sig"))
    result = run_example(path, "--steps=150", "--context=16", "--width=32", "--layers=1", "--lr=0.01", "--sample=80")
    assert "1,020 characters of 14 kinds" in result.stdout, result.stderr
    assert float(re.search(r"validation loss (\S+)", result.stdout)[1]) < 0.2
    assert "the café is open\n" in result.stdout


@pytest.mark.parametrize(("content", "cause"), [(b"short", "has 5 characters"), (b"caf\xe9 " * 500, "as UTF-8")])
def test_the_example_names_what_is_wrong_with_a_file(tmp_path, content, cause):
    (tmp_path / "text.txt").write_bytes(content)
    result = run_example(tmp_path / "text.txt")
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


def gpt2(library, weights, tokens, layers, heads):
    F = library.nn.functional

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def dense(x, name):
        return F.linear(x, weights[f"{name}.weight"].T, weights[f"{name}.bias"])

    x = F.embedding(tokens, weights["wte.weight"]) + weights["wpe.weight"][: tokens.size(1)]
    for block in (f"h.{layer}" for layer in range(layers)):
        parts = dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn").chunk(3, dim=2)
        attended = F.scaled_dot_product_attention(
            *[part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts], is_causal=True
        )
        x = x + dense(attended.transpose(1, 2).flatten(2), f"{block}.attn.c_proj")
        hidden = F.gelu(dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"), approximate="tanh")
        x = x + dense(hidden, f"{block}.mlp.c_proj")
    return F.linear(norm(x, "ln_f"), weights["wte.weight"])


@pytest.mark.slow
def test_distilgpt2_gives_pytorchs_logits_and_gradients():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    names = "config.json", "vocab.json", "model.safetensors"
    config, vocabulary, checkpoint = (Path(hf_hub_download("distilbert/distilgpt2", name)) for name in names)
    config, vocabulary = json.loads(config.read_bytes()), json.loads(vocabulary.read_bytes())
    arrays = {name.removeprefix("transformer."): array for name, array in load_file(checkpoint).items()}
    arrays = {name: array for name, array in arrays.items() if not name.endswith(".attn.bias")}  # stored causal masks
    words = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"] * 8
    codes = [vocabulary["Ġ" + word] for word in words]  # Ġ stands for a space

    found = []
    for library in LIBRARIES:
        weights = {name: library.from_numpy(array).requires_grad_() for name, array in arrays.items()}
        tokens = library.tensor([codes, codes[::-1]])
        logits = gpt2(library, weights, tokens[:, :-1], config["n_layer"], config["n_head"])
        library.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        assert (logits[0].argmax(-1) == tokens[0, 1:]).float().mean() > 0.7  # it has picked up the counting
        found.append((to_numpy(logits), [to_numpy(weight.grad) for weight in weights.values()]))
    (our_logits, our_grads), (logits, grads) = found
    assert_same(our_logits, logits)
    for ours, theirs in zip(our_grads, grads, strict=True):
        assert abs(ours - theirs).max() < 1e-3 * abs(theirs).max()
