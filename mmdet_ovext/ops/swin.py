"""The layers of mmdet's Swin Transformer that spend their time on copies."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.backbones.swin import ShiftWindowMSA
from torch import Tensor

from .blocks import by_rows


class FastShiftWindowMSA(ShiftWindowMSA):
    """mmdet's layer, which pads, rolls and cuts the tokens' numbers instead of their features."""

    def forward(self, query: Tensor, hw_shape: Sequence[int]) -> Tensor:
        batch, _, channels = query.shape
        tokens, msa = query.flatten(0, 1), self.w_msa
        members, regions, places = self._windows(batch, hw_shape[0], hw_shape[1], query.device)
        bias = msa.relative_position_bias_table[msa.relative_position_index].permute(2, 0, 1)
        bias = bias.contiguous()[None]

        def attend(members: Tensor, regions: Tensor) -> Tensor:  # each (1, windows, area)
            members, regions = members[0], regions[0]
            windows = F.embedding(members.clamp_min(0), tokens) * (members >= 0)[..., None].to(
                tokens
            )
            q, k, v = msa.qkv(windows).unflatten(2, (3, msa.num_heads, -1)).permute(2, 0, 3, 1, 4)
            mask = bias
            if self.shift_size:
                apart = regions[:, None, :, None] != regions[:, None, None]
                mask = torch.add(bias, apart.to(bias), alpha=-100)  # mmdet's stand-in for -inf
            dropout = msa.attn_drop.p * self.training
            mixed = F.scaled_dot_product_attention(q, k, v, mask.to(q), dropout, scale=msa.scale)
            return msa.proj_drop(msa.proj(mixed.transpose(1, 2).flatten(2)))[None]

        output = by_rows(attend, members, regions, width=3 * channels * self.window_size**2)
        return self.drop(F.embedding(places, output.flatten(0, 2)))

    def _windows(
        self, batch: int, height: int, width: int, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Lay out the windows.

        Returns:
            As (1, windows, area), the token in each place, or -1 for padding, and the place's
            region: those that the shift wraps around do not see the others. Then the place of
            each token, as (B, height * width).
        """
        size, shift = self.window_size, self.shift_size
        rows, columns = height + -height % size, width + -width % size
        numbers = torch.arange(batch * height * width, device=device).view(batch, height, width)
        members = F.pad(numbers, (0, columns - width, 0, rows - height), value=-1)
        y, x = torch.arange(rows, device=device), torch.arange(columns, device=device)
        regions = (2 * (y[:, None] < shift) + (x < shift)).expand_as(members)
        members, regions = (
            self.window_partition(grid.roll((-shift, -shift), (1, 2))[..., None]).view(
                1, -1, size**2
            )
            for grid in (members, regions)
        )
        places = torch.arange(members.numel(), device=device).view(-1, size, size, 1)
        places = self.window_reverse(places, rows, columns).roll((shift, shift), (1, 2))
        return members, regions, places[:, :height, :width].flatten(1)
