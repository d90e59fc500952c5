"""Repeat-factor sampling (Gupta et al., arXiv 1908.03195), for data with a long tail of classes."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler


def repeat_factors(labels: Sequence[Collection[int]], threshold: float) -> list[float]:
    """Return max(1, sqrt(threshold / f)) per image, f being its rarest class's share of images."""
    counts = Counter(label for present in labels for label in set(present))
    factors = {label: math.sqrt(threshold * len(labels) / n) for label, n in counts.items()}
    return [max([1.0, *(factors[label] for label in present)]) for present in labels]


@DATA_SAMPLERS.register_module()
class RepeatFactorSampler(DefaultSampler):
    """Draws images with replacement, in proportion to their repeat factors.

    An epoch keeps its length, as in OV-DQUO's release. mmdet's ``ClassBalancedDataset`` rounds
    each factor up and lengthens the epoch.

    Args:
        dataset: One with ``get_cat_ids``.
        threshold: Classes in a smaller share of the images than this are drawn more often.
            OV-DQUO's release asks for 0.001, but through a bug uses 1.
        **kwargs: ``DefaultSampler``'s ``seed`` and ``round_up``.
    """

    def __init__(self, dataset: Any, *, threshold: float = 0.001, **kwargs: Any) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f'sampler.threshold is a share of the images, 0 to 1, not {threshold}')
        super().__init__(dataset, **kwargs)
        if not self.shuffle:
            raise ValueError('RepeatFactorSampler draws at random: remove sampler.shuffle=False')
        labels = [dataset.get_cat_ids(index) for index in range(len(dataset))]
        self.factors = torch.tensor(repeat_factors(labels, threshold), dtype=torch.float64)

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed + self.epoch)
        drawn = self.factors.multinomial(self.total_size, replacement=True, generator=generator)
        return iter(drawn[self.rank :: self.world_size].tolist())
