"""The probability that a box holds an object, from how well its features are reconstructed.

The idea is MEPU's (Fang et al., 2023), as OV-DQUO uses it in its Equations 4 and 5. MEPU
reconstructs every cell, and takes a high error for an object. Here a box is one vector, the
autoencoder learns from objects, and a low error is the sign.
"""

from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.stats, which is slow to import, on first use
import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from .filters import best_overlap

BACKGROUND_IOU = 0.1  # a box is background if it overlaps every object by less
MIN_BOXES = 10  # for each Weibull fit, and for each principal component
TABLE_SIZE = 500


def pool_boxes(feature_map: Tensor, boxes: Tensor, centre: float) -> Tensor:
    """Return the direction of the mean feature in the middle of each box, (N, C).

    Args:
        feature_map: (C, H, W).
        boxes: (N, 4), in cells of the map.
        centre: The share of each box's width and height that is pooled.
    """
    margin = (boxes[:, 2:] - boxes[:, :2]) * (1 - centre) / 2
    middles = boxes + torch.cat([margin, -margin], dim=1)
    pooled = roi_align(feature_map[None].float(), [middles], output_size=1, aligned=True)
    return nn.functional.normalize(pooled.flatten(1), dim=1)


def random_background(
    shapes: Tensor, objects: Tensor, size: tuple[int, int], count: int, generator: torch.Generator
) -> Tensor:
    """Return up to ``count`` boxes at random places of an image, away from its ``objects``.

    Args:
        shapes: (M, 2) widths and heights to draw from, as shares of an image.
        objects: (N, 4).
        size: The image's width and height.
        count: Ten times as many are tried.
        generator: The source of the draws.
    """
    sides = shapes[torch.randint(len(shapes), (10 * count,), generator=generator)]
    corners = torch.rand(sides.shape, generator=generator) * (1 - sides)
    boxes = torch.cat([corners, corners + sides], dim=1) * torch.tensor(size * 2)
    return boxes[best_overlap(boxes, objects) < BACKGROUND_IOU][:count]


class ForegroundEstimator(NamedTuple):
    """A linear autoencoder, and the weight that each reconstruction error earns.

    Attributes:
        mean: (C,).
        basis: (C, rank), orthonormal.
        errors: (TABLE_SIZE,), rising.
        weights: (TABLE_SIZE,), the weight at each of ``errors``.
    """

    mean: Tensor
    basis: Tensor
    errors: Tensor
    weights: Tensor

    @classmethod
    def fit(
        cls, known: Tensor, unknown: Tensor, background: Tensor, rank: int
    ) -> 'ForegroundEstimator':
        """Learn from the pooled features, (N, C) each, of three kinds of box.

        The autoencoder learns from known and unknown boxes, so it also reconstructs any kind of
        object that keeps being proposed. The Weibulls are those of known and background boxes.

        Raises:
            ValueError: There are too few known or background boxes.
        """
        if min(len(known), len(background)) < MIN_BOXES:
            raise ValueError(
                f'the foreground estimator needs {MIN_BOXES} base boxes and as many places '
                f'without one, and has {len(known)} and {len(background)}'
            )
        objects = torch.cat([known, unknown])
        # With a component for every few boxes, or every channel, no error would be left.
        rank = min(rank, len(objects) // MIN_BOXES, objects.size(1) // 2)
        mean, basis = objects.mean(dim=0), principal_components(objects, rank)
        table = weight_table(*(reconstruction_error(x, mean, basis) for x in (known, background)))
        return cls(mean, basis, *table)

    def __call__(self, features: Tensor) -> Tensor:
        """Return the foreground weight, from 0 to 1, of each row of pooled features."""
        errors = reconstruction_error(features, self.mean, self.basis)
        return torch.from_numpy(
            np.interp(errors.numpy(), self.errors.numpy(), self.weights.numpy())
        )


def principal_components(features: Tensor, rank: int) -> Tensor:
    """Return the optimum of a linear autoencoder under squared error, (C, rank)."""
    vectors = torch.linalg.eigh(features.T.cov()).eigenvectors  # by rising variance
    return vectors.flip(1)[:, :rank].contiguous()


def reconstruction_error(features: Tensor, mean: Tensor, basis: Tensor) -> Tensor:
    """Return the length of what the autoencoder loses of each row."""
    centred = features - mean
    return (centred - centred @ basis @ basis.T).norm(dim=1)


def weight_table(foreground: Tensor, background: Tensor) -> tuple[Tensor, Tensor]:
    """Fit an exponentiated Weibull to each sample (Equation 4), and tabulate Equation 5.

    The table spans the middle 99% of the errors seen. Beyond them, the ratio of the two densities
    would depend only on how their tails were extrapolated.
    """
    samples = [errors.double().clamp(min=1e-6).numpy() for errors in (foreground, background)]
    low, high = np.quantile(np.concatenate(samples), [0.005, 0.995])
    grid = np.linspace(low, high, TABLE_SIZE)
    fg, bg = (scipy.stats.exponweib.logpdf(grid, *_fit_weibull(errors)) for errors in samples)
    return torch.from_numpy(grid), torch.from_numpy(scipy.special.expit(fg - bg))


def _fit_weibull(errors: np.ndarray) -> tuple[float, ...]:
    """Start from the plain Weibull: from scipy's own start, narrow samples end far off."""
    shape, _, scale = scipy.stats.weibull_min.fit(errors, floc=0)
    return scipy.stats.exponweib.fit(errors, 1, shape, floc=0, scale=scale)
