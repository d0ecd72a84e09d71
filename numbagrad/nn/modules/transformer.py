"""The transformer of "Attention is all you need", and its parts."""

import copy
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.functional.attention import _additive
from numbagrad.nn.modules.activation import GELU, ReLU
from numbagrad.nn.modules.attention import MultiheadAttention
from numbagrad.nn.modules.container import ModuleList
from numbagrad.nn.modules.dropout import Dropout
from numbagrad.nn.modules.linear import Linear
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

Activation: TypeAlias = str | Callable[[Tensor], Tensor]
Mask: TypeAlias = Tensor | None


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList([copy.deepcopy(module) for _ in range(N)])


def _get_activation_fn(activation: str) -> Callable[[Tensor], Tensor]:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation must be 'relu', 'gelu' or a function, but got {activation!r}")
    return getattr(F, activation)


# The `__init__` of both layers. It is not in a base class, since subclasses expect
# `super(TransformerEncoderLayer, self).__init__` to be that of Module.
def _init_layer(
    self: Any, d_model: int, nhead: int, dim_feedforward: int = 2048, dropout: float = 0.1,
    activation: Activation = F.relu, layer_norm_eps: float = 1e-5, batch_first: bool = False, norm_first: bool = False,
    bias: bool = True, device: DeviceLike = None, dtype: dtypes.dtype | None = None,
) -> None:  # fmt: skip
    encoder = isinstance(self, TransformerEncoderLayer)
    super(TransformerEncoderLayer if encoder else TransformerDecoderLayer, self).__init__()
    attentions = ["self_attn"] if encoder else ["self_attn", "multihead_attn"]
    common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
    for name in attentions:
        setattr(self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common))
    self.linear1 = Linear(d_model, dim_feedforward, **common)
    self.dropout = Dropout(dropout)
    self.linear2 = Linear(dim_feedforward, d_model, **common)
    self.norm_first, blocks = norm_first, range(1, len(attentions) + 2)  # each attention, then the feed-forward
    for block in blocks:
        setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
    for block in blocks:
        setattr(self, f"dropout{block}", Dropout(dropout))
    self.activation = _get_activation_fn(activation) if isinstance(activation, str) else activation
    if encoder:
        self.activation_relu_or_gelu = _activation_code(self.activation)


def _activation_code(activation: object) -> int:
    """1 for ReLU, 2 for GELU and 0 for any other."""
    if activation is F.relu or isinstance(activation, ReLU):
        return 1
    return 2 if activation is F.gelu or isinstance(activation, GELU) else 0


def _residual(
    layer: Module, x: Tensor, norm: Module, block: Callable[..., Tensor], *args: object, **kwargs: object
) -> Tensor:
    return x + block(norm(x), *args, **kwargs) if layer.norm_first else norm(x + block(x, *args, **kwargs))


def _attended(attention: Module, x: Tensor, memory: Tensor, pairs: Mask, padding: Mask, is_causal: bool) -> Tensor:
    masks = {"attn_mask": pairs, "key_padding_mask": padding, "is_causal": is_causal}
    return attention(x, memory, memory, need_weights=False, **masks)[0]


def _fed_forward(layer: Module, x: Tensor) -> Tensor:
    return layer.linear2(layer.dropout(layer.activation(layer.linear1(x))))


def _as_floats(like: Tensor, **masks: Mask) -> list[Mask]:
    """The masks as floats to add to the scores. Overrides of an encoder's layers and blocks expect that form."""
    return [None if mask is None else _additive(mask, name, like.dtype) for name, mask in masks.items()]


class TransformerEncoderLayer(Module):
    """Self-attention and then a feed-forward network, each in a residual block. It keeps the input's shape.

        x = norm1(x + dropout(self_attn(x, x, x)))
        x = norm2(x + dropout(linear2(dropout(activation(linear1(x))))))

    With `norm_first`, each block is `x + f(norm(x))` instead. The input is (S, [N], d_model), or with `batch_first`
    ([N], S, d_model). `linear1` widens it to `dim_feedforward`. `activation` is "relu", "gelu" or a function.
    `src_mask` is (S, S) and `src_key_padding_mask` is (N, S), as `MultiheadAttention.forward` describes.
    """

    __init__ = _init_layer

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        masks = _as_floats(src, src_mask=src_mask, src_key_padding_mask=src_key_padding_mask)
        x = _residual(self, src, self.norm1, self._sa_block, *masks, is_causal=is_causal)
        return _residual(self, x, self.norm2, self._ff_block)

    def _sa_block(self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Tensor:
        return self.dropout1(_attended(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout2(_fed_forward(self, x))


class TransformerDecoderLayer(Module):
    """Self-attention, attention to the encoder's output and a feed-forward network, each in a residual block.

        x = norm1(x + dropout(self_attn(x, x, x)))
        x = norm2(x + dropout(multihead_attn(x, memory, memory)))
        x = norm3(x + dropout(linear2(dropout(activation(linear1(x))))))

    `tgt` and the output are (T, [N], d_model), and `memory` is (S, [N], d_model). `tgt_mask` is (T, T), `memory_mask`
    is (T, S), and their padding masks are (N, T) and (N, S). The options are those of `TransformerEncoderLayer`.
    """

    __init__ = _init_layer

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = _residual(self, tgt, self.norm1, self._sa_block, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = _residual(
            self, x, self.norm2, self._mha_block, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return _residual(self, x, self.norm3, self._ff_block)

    def _sa_block(self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Tensor:
        return self.dropout1(_attended(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False
    ) -> Tensor:
        return self.dropout2(_attended(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout3(_fed_forward(self, x))


def _through(layers: ModuleList, x: Tensor, *args: object, **kwargs: object) -> Tensor:
    for layer in layers:
        x = layer(x, *args, **kwargs)
    return x


def _is_standard(layer: Module) -> bool:
    """Whether PyTorch would run this layer without the padded positions, and so leave zeros there."""
    if not isinstance(layer, TransformerEncoderLayer) or layer.norm_first or layer.norm1.eps != layer.norm2.eps:
        return False
    attention, usual = layer.self_attn, _activation_code(layer.activation) > 0
    return usual and attention.batch_first and attention.in_proj_bias is not None and attention.num_heads % 2 == 0


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer` in turn, then `norm` if it is given. The copies start with equal weights.

    Shapes and masks are the layer's. With `enable_nested_tensor`, inference with standard batch-first layers and only a
    padding mask gives zeros before `norm` at the padded positions, if those are all trailing, as PyTorch does.
    `mask_check` has no effect.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(encoder_layer, num_layers), num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _is_standard(encoder_layer)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Tensor:
        mask, src_key_padding_mask = _as_floats(src, mask=mask, src_key_padding_mask=src_key_padding_mask)
        x = _through(
            self.layers, src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )
        inferring = not (self.layers[0].training or x.requires_grad)
        if self.use_nested_tensor and inferring and x.ndim == 3 and mask is None and src_key_padding_mask is not None:
            padded = src_key_padding_mask != 0
            all_trailing = (padded[:, :-1] <= padded[:, 1:]).all()
            x = x.masked_fill((padded & all_trailing).unsqueeze(-1), 0)
        return x if self.norm is None else self.norm(x)


class TransformerDecoder(Module):
    """`num_layers` copies of `decoder_layer` in turn, then `norm` if it is given. The copies start with equal weights.

    Each attends to the same `memory`. Shapes and masks are the layer's.
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(decoder_layer, num_layers), num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = _through(
            self.layers,
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )
        return x if self.norm is None else self.norm(x)


class Transformer(Module):
    """A `TransformerEncoder` of `src`, and a `TransformerDecoder` of `tgt` that attends to its output.

    `src` is (S, [N], d_model), and `tgt` and the output are (T, [N], d_model); `batch_first` puts N first. Both stacks
    end in a `LayerNorm`, and every matrix starts from `init.xavier_uniform_`. It has no embeddings, positional encoding
    or output layer. The layers' classes describe the options and the masks.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

        def stack(kind: Callable[..., Module], layer: Callable[..., Module], count: int) -> Module:
            settings = dropout, activation, layer_norm_eps, batch_first, norm_first, bias, device, dtype
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            return kind(layer(d_model, nhead, dim_feedforward, *settings), count, norm)

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        axis = 0 if self.batch_first else 1
        if (src.ndim == 3 and src.size(axis) != tgt.size(axis)) or not src.size(-1) == tgt.size(-1) == self.d_model:
            raise RuntimeError(
                f"src and tgt must have one batch size and {self.d_model} features, "
                f"but got shapes {list(src.shape)} and {list(tgt.shape)}"
            )
        return self.decoder(
            tgt,
            self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike = None, dtype: dtypes.dtype | None = None
    ) -> Tensor:
        """The causal mask, of (sz, sz): -inf above the diagonal, and 0 elsewhere.

        >>> nn.Transformer.generate_square_subsequent_mask(2).tolist()
        [[0.0, -inf], [0.0, 0.0]]
        """
        return numbagrad.full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)
