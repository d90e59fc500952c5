"""Faster layers with the parameters and results of mmdet's, and the call that swaps them in."""

from typing import Any

from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from mmdet.models.backbones.swin import ShiftWindowMSA
from mmdet.models.layers import DeformableDetrTransformerEncoderLayer
from torch import Tensor, nn

from .attention_module import use_fast_deformable_attention
from .blocks import by_rows
from .swin import FastShiftWindowMSA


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
        spatial_shapes: Tensor,
        **kwargs: Any,
    ) -> Tensor:
        attend = self.self_attn.over(query, key_padding_mask, spatial_shapes)

        def run(query: Tensor, position: Tensor, references: Tensor) -> Tensor:
            query = query + self.self_attn.dropout(attend(query + position, references))
            return self.norms[1](self.ffn(self.norms[0](query)))

        width = max(self.self_attn.block_width, self.ffn.feedforward_channels)
        return by_rows(run, query, query_pos, reference_points, width=width)


class FusedAttention(nn.MultiheadAttention):
    """torch's layer, not asked for the weights that mmcv drops, so that it can fuse its steps."""

    def forward(self, query: Tensor, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        # Under CPU autocast, torch 2.1 casts the projections but not the masks, and then fails.
        dtype = self.out_proj(query[:0]).dtype
        for name in ('attn_mask', 'key_padding_mask'):
            if kwargs.get(name) is not None and kwargs[name].is_floating_point():
                kwargs[name] = kwargs[name].to(dtype)
        return super().forward(query.to(dtype), *args, **{'need_weights': False, **kwargs})


_FASTER: dict[type, type[nn.Module]] = {
    FFN: FastFFN,
    ShiftWindowMSA: FastShiftWindowMSA,
    DeformableDetrTransformerEncoderLayer: FastDeformableEncoderLayer,
}


def use_fast_layers(module: nn.Module) -> None:
    """Turn the stock layers below ``module`` into ours, in place. Subclasses are left alone.

    The state dict, the results and the gradients stay as they are. On a GPU, keep
    ``spatial_shapes`` on the CPU, or each deformable attention waits to read it.
    """
    use_fast_deformable_attention(module)
    for layer in module.modules():
        if type(layer) in _FASTER:
            layer.__class__ = _FASTER[type(layer)]
        elif type(layer) is MultiheadAttention:
            layer.attn.__class__ = FusedAttention
