"""Faster layers with the parameters and results of mmdet's, and the call that swaps them in."""

from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import Linear
from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from mmdet.models.backbones.swin import ShiftWindowMSA
from mmdet.models.layers import DeformableDetrTransformerEncoderLayer
from torch import Tensor, nn

from .attention_module import use_fast_deformable_attention
from .blocks import by_rows
from .deformable import Sizes
from .linear import linear, runs_on_cpu
from .swin import FastShiftWindowMSA


class FastLinear(nn.Linear):
    """torch's layer, on :func:`linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class PointwiseConv(nn.Conv2d):
    """A 1 x 1 convolution, which torch gives to oneDNN only if it has several threads."""

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, torch.fx.Proxy):  # stay one node, which mmengine may fuse with a norm
            return input.tracer.create_proxy(
                'call_module', input.tracer.path_of_module(self), (input,), {}
            )
        if (
            not runs_on_cpu(input)
            or not input.is_contiguous(memory_format=torch.channels_last)
            or input.is_contiguous()  # one channel is in both layouts
        ):
            return super().forward(input)
        return linear(input.movedim(1, 3), self.weight.flatten(1), self.bias).movedim(3, 1)


class FastFFN(FFN):
    """mmcv's feed-forward layer, which never holds the hidden features of all tokens."""

    def forward(self, x: Tensor, identity: Tensor | None = None) -> Tensor:
        identity = x if identity is None else identity
        drops_samples = self.training and not isinstance(self.dropout_layer, nn.Identity)
        if drops_samples or x.dim() != 3 or identity.shape != x.shape:
            return super().forward(x, identity)
        width = self.feedforward_channels
        return by_rows(super().forward, x, identity, width=width, with_grad=True)


class FastDeformableEncoderLayer(DeformableDetrTransformerEncoderLayer):
    """mmdet's layer, which takes each block of tokens from its attention to its last norm."""

    def forward(
        self,
        query: Tensor,
        query_pos: Tensor,
        key_padding_mask: Tensor | None,
        *,
        reference_points: Tensor,
        spatial_shapes: Tensor | Sizes,
        **kwargs: Any,
    ) -> Tensor:
        attend = self.self_attn.over(query, key_padding_mask, spatial_shapes)

        def run(query: Tensor, position: Tensor, references: Tensor) -> Tensor:
            query = query + self.self_attn.dropout(attend(query + position, references))
            return self.norms[1](self.ffn(self.norms[0](query)))

        width = max(self.self_attn.block_width, self.ffn.feedforward_channels)
        return by_rows(run, query, query_pos, reference_points, width=width)


class FusedAttention(nn.MultiheadAttention):
    """torch's layer as mmcv calls it, without the attention weights that mmcv drops."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs.keys() - {'attn_mask', 'key_padding_mask'} or query.dim() != 3:
            return super().forward(query, key, value, *args, **kwargs)
        return self._attend(query, key, value, **kwargs), None

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        """Attend from (queries, B, D) to (keys, B, D). A mask is True where barred, or is added."""
        terms = (query, key, value), self.in_proj_weight.chunk(3), self.in_proj_bias.chunk(3)
        heads = (self.num_heads, self.head_dim)
        q, k, v = (x.unflatten(2, heads).permute(1, 2, 0, 3) for x in map(linear, *terms))
        masks = []
        if attn_mask is not None:
            masks.append(attn_mask.unflatten(0, q.shape[:2]) if attn_mask.dim() == 3 else attn_mask)
        if key_padding_mask is not None:
            masks.append(key_padding_mask[:, None, None])
        masks = [x if x.is_floating_point() else torch.where(x, -torch.inf, 0) for x in masks]
        mask = reduce(torch.add, masks).to(q) if masks else None
        mixed = F.scaled_dot_product_attention(q, k, v, mask, self.dropout * self.training)
        mixed = mixed.permute(2, 0, 1, 3).flatten(2)
        return linear(mixed, self.out_proj.weight, self.out_proj.bias)


_FASTER: dict[type, type[nn.Module]] = {
    nn.Linear: FastLinear,
    Linear: FastLinear,
    FFN: FastFFN,
    ShiftWindowMSA: FastShiftWindowMSA,
    DeformableDetrTransformerEncoderLayer: FastDeformableEncoderLayer,
}


def use_fast_layers(module: nn.Module) -> None:
    """Turn the stock layers below ``module`` into ours, in place. Subclasses are left alone.

    The state dict, the results and the gradients stay as they are. On a GPU, give
    ``map_sizes`` as ``spatial_shapes``, or each deformable attention waits to read it.
    """
    use_fast_deformable_attention(module)
    for layer in module.modules():
        if type(layer) in _FASTER:
            layer.__class__ = _FASTER[type(layer)]
        elif type(layer) is MultiheadAttention and _is_plain(layer.attn):
            layer.attn.__class__ = FusedAttention
        elif type(layer) is nn.Conv2d and _is_pointwise(layer):
            layer.__class__ = PointwiseConv


def _is_pointwise(conv: nn.Conv2d) -> bool:
    return conv.kernel_size == conv.stride == (1, 1) and conv.padding == (0, 0) and conv.groups == 1


def _is_plain(attention: Any) -> bool:
    """Tell whether it has equal widths, biases, and no keys of its own."""
    projections = attention.in_proj_weight is not None and attention.in_proj_bias is not None
    return projections and attention.bias_k is None and not attention.add_zero_attn
