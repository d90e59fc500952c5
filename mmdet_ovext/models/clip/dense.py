"""A CLIP ViT whose last block is rewired so that each patch token describes its own place.

N tokens, of which the first is the class token; M heads of width E.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Which of the query (0) and the key (1) attend to themselves in the last block.
SELF_ATTENTIONS = {'qq': (0,), 'csa': (0, 1)}
LAST_BLOCKS = ('value', *SELF_ATTENTIONS)


class DenseViT(nn.Module):
    """Runs the modules of open_clip's ``VisionTransformer`` or timm's EVA02 on a larger square.

    Args:
        visual: The image tower of an open_clip model. It is taken over, and changed.
        image_size: The side of the square.
        last_block: ``'value'`` skips its token mixing (MaskCLIP, CLIPSelf, OV-DQUO). ``'qq'``
            and ``'csa'`` are DeCLIP's: queries, or queries and keys, attend to their own kind,
            and there is no residual and no MLP.
    """

    def __init__(self, visual: Any, image_size: int, last_block: str) -> None:
        super().__init__()
        if last_block not in LAST_BLOCKS:
            raise ValueError(
                f'backbone.last_block must be one of {LAST_BLOCKS}, not {last_block!r}'
            )
        self.last_block = last_block
        if hasattr(visual, 'class_embedding'):
            self._take_open_clip(visual, image_size)
        elif _is_eva02(getattr(visual, 'trunk', None)):
            self._take_eva(visual.trunk, image_size)
        else:
            raise ValueError("backbone.model_name must be an EVA02-CLIP or a ViT like OpenAI's")

    def _take_open_clip(self, visual: Any, image_size: int) -> None:
        self._take_stem(
            visual.conv1, visual.class_embedding, visual.positional_embedding, image_size
        )
        self.register_buffer('rope', None)
        self.first_norm: nn.Module = visual.ln_pre
        self.blocks, last = visual.transformer.resblocks[:-1], visual.transformer.resblocks[-1]
        self.last_norm, self.heads = last.ln_1, last.attn.num_heads
        weights, biases = last.attn.in_proj_weight.chunk(3), last.attn.in_proj_bias.chunk(3)
        self.qkv = nn.ModuleList(map(_linear, weights, biases))
        self.attention_out = nn.Sequential(last.attn.out_proj, last.ls_1)
        self.mlp = nn.Sequential(last.ln_2, last.mlp, last.ls_2)
        self.head = nn.Sequential(visual.ln_post, _linear(visual.proj.T, None))
        self.output_dim: int = visual.output_dim

    def _take_eva(self, trunk: Any, image_size: int) -> None:
        self._take_stem(trunk.patch_embed.proj, trunk.cls_token, trunk.pos_embed[0], image_size)
        trunk.rope.update_feat_shape((self.grid, self.grid))
        self.register_buffer('rope', trunk.rope.get_embed())
        self.first_norm = nn.Identity()
        self.blocks, last = trunk.blocks[:-1], trunk.blocks[-1]
        self.last_norm, self.heads = last.norm1, last.attn.num_heads
        self.qkv = nn.ModuleList([last.attn.q_proj, last.attn.k_proj, last.attn.v_proj])
        self.attention_out = nn.Sequential(last.attn.norm, last.attn.proj)
        self.mlp = nn.Sequential(last.norm2, last.mlp)
        self.head = nn.Sequential(trunk.norm, trunk.head)
        self.output_dim = trunk.num_classes

    @torch.no_grad()
    def _take_stem(self, patches: Any, token: Tensor, positions: Tensor, image_size: int) -> None:
        """Resize the position table as EVA-CLIP does; timm and open_clip would antialias it."""
        self.patches = patches
        self.grid, rest = divmod(image_size, patches.stride[0])
        if rest or self.grid < 2:
            raise ValueError(
                f'backbone.image_size must be two or more whole patches of {patches.stride[0]} '
                f'pixels, not {image_size}'
            )
        side = round((len(positions) - 1) ** 0.5)
        table = positions[1:].T.reshape(1, -1, side, side)
        self.positions = nn.Parameter(F.interpolate(table, self.grid, mode='bicubic'))
        self.class_token = nn.Parameter(token.flatten() + positions[0])

    @property
    def depth(self) -> int:
        return len(self.blocks) + 1

    @torch.no_grad()
    def forward(self, images: Tensor, out_indices: Sequence[int]) -> tuple[list[Tensor], Tensor]:
        """Return some blocks' maps, (B, width, H, W), and fp32 unit vectors, (B, D, H, W)."""
        x = (self.patches(images) + self.positions).flatten(2).mT
        x = self.first_norm(torch.cat([self.class_token.expand(len(x), 1, -1), x], dim=1))
        options = {} if self.rope is None else {'rope': self.rope}
        outputs = {}
        for index in range(self.depth):
            x = self.blocks[index](x, **options) if index < len(self.blocks) else self._last(x)
            if index in out_indices:
                outputs[index] = self._to_map(x)
        dense = self._to_map(F.normalize(self.head(x).float(), dim=-1))
        return [outputs[index] for index in out_indices], dense

    def _to_map(self, tokens: Tensor) -> Tensor:
        return tokens[:, 1:].mT.unflatten(2, (self.grid, self.grid))

    def _last(self, x: Tensor) -> Tensor:
        normed = self.last_norm(x)
        if self.last_block == 'value':
            x = x + self.attention_out(self.qkv[2](normed))
            return x + self.mlp(x)

        def heads(index: int) -> Tensor:  # (B, M, N, E)
            return self.qkv[index](normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)

        values = heads(2)
        mixed = [
            F.scaled_dot_product_attention(own, own, values, scale=1)  # DeCLIP does not scale
            for own in map(heads, SELF_ATTENTIONS[self.last_block])
        ]
        return self.attention_out(torch.stack(mixed).sum(dim=0).transpose(1, 2).flatten(2))


def _is_eva02(trunk: Any) -> bool:
    """Tell the B and L models from EVA01 and EVA02-E, which have no rotary embedding."""
    return type(trunk).__name__ == 'Eva' and trunk.rope is not None and not trunk.blocks[0].attn.qkv


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.size(1), weight.size(0), bias=bias is not None, device='meta')
    layer.weight = nn.Parameter(weight.detach().contiguous())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach())
    return layer
