"""Attention with several heads."""

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.modules.linear import NonDynamicallyQuantizableLinear
from numbagrad.nn.modules.module import Module

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Projects queries, keys and values to `num_heads` heads, attends in each, then joins and projects the heads.

        head = softmax(q @ k.T / sqrt(embed_dim / num_heads) + mask) @ v

    With E = `embed_dim`, `in_proj_weight` is (3 * E, E), for q, k and v in turn, and `in_proj_bias` is (3 * E,). If
    `kdim` or `vdim` differs from E, the weights are `q_proj_weight` (E, E), `k_proj_weight` (E, kdim) and
    `v_proj_weight` (E, vdim). `out_proj` is a `Linear(E, E)`. `add_bias_kv` appends a learnt key and value to each
    sequence, and `add_zero_attn` a pair of zeros. In training, `dropout` acts on the attention weights.

    >>> query, memory = numbagrad.ones(1, 3, 4), numbagrad.ones(1, 5, 4)
    >>> output, weights = nn.MultiheadAttention(4, 2, batch_first=True)(query, memory, memory)
    >>> output.shape, weights.shape
    (torch.Size([1, 3, 4]), torch.Size([1, 3, 5]))
    """

    in_proj_weight: Parameter
    q_proj_weight: Parameter
    k_proj_weight: Parameter
    v_proj_weight: Parameter
    in_proj_bias: Parameter
    bias_k: Parameter
    bias_v: Parameter

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"embed_dim and num_heads must be positive, but got {embed_dim} and {num_heads}")
        if embed_dim % num_heads:
            raise AssertionError(f"embed_dim={embed_dim} does not split evenly into num_heads={num_heads}")
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = embed_dim if kdim is None else kdim, embed_dim if vdim is None else vdim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = joined = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), joined),
            ("q_proj_weight", (embed_dim, embed_dim), not joined),
            ("k_proj_weight", (embed_dim, self.kdim), not joined),
            ("v_proj_weight", (embed_dim, self.vdim), not joined),
            ("in_proj_bias", (3 * embed_dim,), bias),
        ):
            parameter = Parameter(numbagrad.empty(shape, device=device, dtype=dtype)) if wanted else None
            self.register_parameter(name, parameter)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        for name in ("bias_k", "bias_v"):
            extra = Parameter(numbagrad.empty((1, 1, embed_dim), device=device, dtype=dtype)) if add_bias_kv else None
            setattr(self, name, extra)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for weight in (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight):
            if weight is not None:
                init.xavier_uniform_(weight)
        if self.in_proj_bias is not None:
            init.zeros_(self.in_proj_bias)
            init.zeros_(self.out_proj.bias)
        if self.bias_k is not None:
            init.xavier_normal_(self.bias_k)
            init.xavier_normal_(self.bias_v)

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Tensor | None, int | None]:
        """One mask for a batch-first query, and its kind: 1 for padding alone, 2 for (batch, heads, length, length)."""
        if attn_mask is None:
            return key_padding_mask, None if key_padding_mask is None else 1
        batch, length, _ = query.shape
        pairs = attn_mask.view(batch, -1, length, length) if attn_mask.ndim == 3 else attn_mask
        pairs = pairs if key_padding_mask is None else pairs + key_padding_mask.view(batch, 1, 1, length)
        return pairs.expand(batch, self.num_heads, length, length), 2

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, in the query's shape, and the attention weights.

            query              (L, N, embed_dim)
            key, value         (S, N, kdim) and (S, N, vdim)
            key_padding_mask   (N, S)
            attn_mask          (L, S) or (N * num_heads, L, S)
            weights            (N, L, S), or without `average_attn_weights` (N, num_heads, L, S)

        `batch_first` puts N first in the query, key and value. N may also be absent throughout. A bool mask is True
        where attention is *not* allowed, and a float mask is added to the scores. `is_causal` promises that `attn_mask`
        is the causal mask. With `need_weights=False`, the weights are never formed, and None is returned for them.
        """
        swapped = self.batch_first and query.ndim == 3
        if swapped and query is key is value:
            query = key = value = query.transpose(0, 1).contiguous()
        elif swapped:
            query, key, value = (x.transpose(0, 1) for x in (query, key, value))
        output, weights = F.multi_head_attention_forward(
            *(query, key, value, self.embed_dim, self.num_heads, self.in_proj_weight, self.in_proj_bias),
            *(self.bias_k, self.bias_v, self.add_zero_attn, self.dropout, self.out_proj.weight, self.out_proj.bias),
            *(self.training, key_padding_mask, need_weights, attn_mask, not self._qkv_same_embed_dim),
            *(self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        return output.transpose(0, 1) if swapped else output, weights
