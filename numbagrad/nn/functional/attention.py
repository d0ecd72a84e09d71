"""Attention, with one head or several."""

import math

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.nn.functional.dropout import dropout
from numbagrad.ops.linalg.matmul import linear
from numbagrad.ops.nn.attention import scaled_dot_product_attention
from numbagrad.ops.shape.concatenate import cat

__all__ = ["multi_head_attention_forward", "scaled_dot_product_attention"]


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int) -> None:
    if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim or key.shape[:-1] != value.shape[:-1]:
        shapes = [list(x.shape) for x in (query, key, value)]
        raise AssertionError(f"expected a 2-D or 3-D query, and a key and value that match, but got shapes {shapes}")
    if query.shape[-1] != width or width % heads:
        raise AssertionError(f"the query has {query.shape[-1]} features, but needs {width}, divisible by {heads} heads")


def _additive(mask: Tensor, name: str, dtype: dtypes.dtype) -> Tensor:
    if mask.dtype is dtypes.bool:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill_(mask, -math.inf)
    if not mask.dtype.is_floating_point:
        raise AssertionError(f"{name} must be bool or floating point, but is {mask.dtype}")
    return mask


def _merged_mask(pairs: Tensor | None, padding: Tensor | None, shape: tuple[int, ...], like: Tensor) -> Tensor | None:
    """What to add to scores of shape (batch, heads, queries, keys)."""
    batch, heads, queries, keys = shape
    if pairs is not None:
        if pairs.shape not in ((queries, keys), (batch * heads, queries, keys)):
            raise (RuntimeError if pairs.ndim in (2, 3) else AssertionError)(
                f"attn_mask must be (queries, keys) = {[queries, keys]} or (batch * heads, queries, keys) = "
                f"{[batch * heads, queries, keys]}, but has shape {list(pairs.shape)}"
            )
        pairs = _additive(pairs.reshape(shape) if pairs.ndim == 3 else pairs, "attn_mask", like.dtype)
    if padding is None:
        return pairs
    if padding.shape != (batch, keys):
        raise AssertionError(f"expected a key_padding_mask of shape {[batch, keys]}, but got {list(padding.shape)}")
    padding = _additive(padding, "key_padding_mask", like.dtype).reshape(batch, 1, 1, keys)
    return padding if pairs is None else pairs + padding


def _one_more_key(x: Tensor, extra: Tensor) -> Tensor:
    batch, heads, _, depth = x.shape
    return cat([x, extra.reshape(1, heads, 1, depth).expand(batch, -1, -1, -1)], 2)


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """`nn.MultiheadAttention` as a function: project, attend in each head, join the heads, and project again.

    The query is (L, [batch], E), and the key and value have S positions. The results are the output, shaped like the
    query, and if `need_weights` the weights: ([batch], L, S), or ([batch], heads, L, S) unless they are averaged.

    `in_proj_weight` stacks the three projections, unless `use_separate_proj_weight`. `static_k` and `static_v`, of
    (batch * heads, S, E / heads), replace the projected key and value. `bias_k` and `bias_v` add one learned position
    to those, and `add_zero_attn` one of zeros.

    `attn_mask` is (L, S) or (batch * heads, L, S), and `key_padding_mask` is ([batch], S). A bool mask is True where a
    query may not attend, and any other is added to the scores. `is_causal` promises that `attn_mask` is causal.
    """
    _check_shapes(query, key, value, embed_dim_to_check, num_heads)
    if is_causal and attn_mask is None:
        raise RuntimeError("is_causal only describes attn_mask, so attn_mask must be given too")
    batched, depth = query.ndim == 3, embed_dim_to_check // num_heads
    batch, length = query.shape[1] if batched else 1, query.shape[0]
    if query is key is value and in_proj_weight is not None and not use_separate_proj_weight:
        parts = linear(query, in_proj_weight, in_proj_bias).view(length, batch, 3 * num_heads, depth)
        q, k, v = (x.permute(1, 2, 0, 3) for x in parts.chunk(3, 2))
    else:
        joined = None if use_separate_proj_weight else in_proj_weight
        weights = (q_proj_weight, k_proj_weight, v_proj_weight) if joined is None else joined.chunk(3)
        biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        projected = map(linear, (query, key, value), weights, biases)  # type: ignore[arg-type]
        q, k, v = (x.view(x.shape[0], batch, num_heads, depth).permute(1, 2, 0, 3) for x in projected)
    k = k if static_k is None else static_k.unflatten(0, (batch, num_heads))
    v = v if static_v is None else static_v.unflatten(0, (batch, num_heads))
    is_causal = is_causal and key_padding_mask is None and not need_weights
    padding = key_padding_mask if batched or key_padding_mask is None else key_padding_mask.unsqueeze(0)
    mask = None if is_causal else _merged_mask(attn_mask, padding, (batch, num_heads, length, k.shape[2]), q)
    extras = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    for extra_k, extra_v in extras + ([(q.new_zeros(embed_dim_to_check),) * 2] if add_zero_attn else []):
        k, v = _one_more_key(k, extra_k), _one_more_key(v, extra_v)
        mask = None if mask is None else cat([mask, mask.new_zeros((*mask.shape[:-1], 1))], -1)
    dropout_p, attention = dropout_p if training else 0.0, None
    if need_weights:
        scores = (q * depth**-0.5) @ k.transpose(2, 3)
        attention = dropout((scores if mask is None else scores + mask).softmax(-1), dropout_p, dropout_p > 0)
        heads = attention @ v
        attention = attention.mean(1) if average_attn_weights else attention
    else:
        heads = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    output = linear(heads.permute(2, 0, 1, 3).reshape(query.shape), out_proj_weight, out_proj_bias)
    return output, attention if batched or attention is None else attention.squeeze(0)
