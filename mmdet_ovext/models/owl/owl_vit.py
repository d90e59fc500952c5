"""OWL-ViT (Minderer et al., ECCV 2022)."""

from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor

from .detector import OwlDetector
from .image_network import TokenFeatures


@MODELS.register_module()
class OWLViT(OwlDetector):
    """Runs on the image as the pipeline resized it and the data preprocessor normalised it.

    Args:
        flip: Add the tokens of the mirror image, at twice the cost. NMS and voting merge them.
        **kwargs: Those of :class:`OwlDetector`.
    """

    family = 'OwlViT'

    def __init__(self, *, flip: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.flip = flip

    def token_features(self, image: Tensor, sample: DetDataSample) -> TokenFeatures:
        """Encode one image, without the padding of its batch.

        Raises:
            ValueError: If the image is not a whole number of patches.
        """
        network, (height, width) = self.image_network, sample.img_shape[:2]
        if height % network.patch_size or width % network.patch_size:
            raise ValueError(
                f'OWL-ViT needs sides that are multiples of {network.patch_size} pixels, not '
                f'{width} x {height}: set the scale of Resize in the pipeline to '
                f'({network.image_size}, {network.image_size})'
            )
        pixels = image[None, :, :height, :width]
        features = network(pixels)
        if self.flip:
            mirrored = network(pixels.flip(3))
            left, top, right, bottom = mirrored.boxes.unbind(2)
            mirrored = mirrored._replace(boxes=torch.stack([1 - right, top, 1 - left, bottom], 2))
            features = (torch.cat(pair, dim=1) for pair in zip(features, mirrored, strict=True))
        return TokenFeatures(*(x[0] for x in features))
