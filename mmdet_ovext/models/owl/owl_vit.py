"""OWL-ViT (Minderer et al., ECCV 2022)."""

from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor

from .detector import OwlDetector
from .image_network import TokenFeatures


@MODELS.register_module()
class OWLViT(OwlDetector):
    """Runs on the image as the pipeline resized it and the data preprocessor normalised it."""

    family = 'OwlViT'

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
        return TokenFeatures(*(x[0] for x in network(image[None, :, :height, :width])))
