import pytest
import torch

import numbagrad
from tests.oracle import agree, assert_same, gradients, normal


def losses(library, options, reduction, soft):
    library.manual_seed(0)
    weight = normal(library, 7).abs()
    ignored = {} if soft else {"ignore_index": 2}
    loss = library.nn.LinearCrossEntropyLoss(
        4, 7, bias=True, weight=weight, reduction=reduction, label_smoothing=0.1, options=options, **ignored
    )
    x = normal(library, 11, 4, requires_grad=True)
    y = loss(x, normal(library, 11, 7).softmax(1) if soft else library.arange(11) % 7)
    return y, gradients(library, y, [x, *loss.parameters()])


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_chunks_give_what_the_whole_gives(reduction, soft):
    agree(lambda library: losses(library, None, reduction, soft))
    for settings in {}, {"batch_chunk_size": 3}, {"chunking_method": "aspect_ratio:4"}:
        options = numbagrad.nn.LinearCrossEntropyOptions(**settings)
        assert_same(losses(numbagrad, options, reduction, soft), losses(torch, None, reduction, soft))


@pytest.mark.parametrize("settings", [{"batch_chunk_size": 0}, {"chunking_method": "rows"}, {"acc_policy": "fast"}])
def test_invalid_options(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        numbagrad.nn.LinearCrossEntropyOptions(**settings)
