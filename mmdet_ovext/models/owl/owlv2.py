"""OWLv2 (Minderer et al., NeurIPS 2023), which pads a photo to a square."""

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor

from .detector import OwlDetector
from .image_network import TokenFeatures


@MODELS.register_module()
class OWLv2(OwlDetector):
    """Runs on pixels from its own processor, so a pipeline need not resize."""

    family = 'Owlv2'

    def token_features(self, image: Tensor, sample: DetDataSample) -> TokenFeatures:
        return self.encode_square(self._process(image, sample), sample)

    def encode_square(self, pixels: Tensor, sample: DetDataSample) -> TokenFeatures:
        """Encode the processor's output, and drop the tokens whose boxes lie in the padding."""
        boxes, *rest = (x[0] for x in self.image_network(pixels))
        height, width = sample.img_shape[:2]  # the photo is the top left of the square
        boxes = boxes * max(height, width) / boxes.new_tensor([width, height] * 2)
        [shown] = torch.where((boxes[:, :2] < 1).all(1))
        return TokenFeatures(*(x[shown] for x in (boxes, *rest)))
