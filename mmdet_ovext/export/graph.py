"""A whole detector as one module, from a picture's bytes to its boxes."""

from collections.abc import Callable
from typing import Any

from mmdet.structures import DetDataSample
from torch import Tensor, nn

from ..models.detections import Detections
from ..models.grounding import SinkGroundingDINO
from ..models.ov_dquo import OVDQUO
from ..models.owl import OWLv2, OWLViT
from ..models.samples import to_pixels
from .grounding import GroundingNetwork
from .network import Network
from .ov_dquo import OVDQUONetwork
from .owl import OwlNetwork, Owlv2Network

_NETWORKS: dict[type, Callable[[Any, DetDataSample], Network]] = {
    OWLViT: OwlNetwork,
    OWLv2: Owlv2Network,
    OVDQUO: OVDQUONetwork,
    SinkGroundingDINO: GroundingNetwork,
}


def build_network(detector: nn.Module, sample: DetDataSample) -> Network:
    """Encode a sample's names for a detector. Call it without gradients.

    Raises:
        ValueError: If the detector has no graph. A subclass has none: it may predict otherwise.
    """
    if type(detector) not in _NETWORKS:
        known = ', '.join(kind.__name__ for kind in _NETWORKS)
        raise ValueError(f'{type(detector).__name__} cannot be exported; these can: {known}')
    return _NETWORKS[type(detector)](detector, sample).eval()


class DetectorGraph(nn.Module):
    """Resizes, normalises, runs a :class:`Network`, and selects among its detections.

    Args:
        resize: From :func:`build_resize`.
        network: From :func:`build_network`.
        select: From the detections, in the picture's pixels, and its thresholds to the result.
    """

    def __init__(
        self,
        resize: nn.Module,
        network: Network,
        select: Callable[[Detections, Tensor], Detections],
    ) -> None:
        super().__init__()
        self.resize, self.network, self.select = resize, network, select
        self.eval()

    def forward(self, image: Tensor, thresholds: Tensor) -> tuple[Tensor, ...]:
        """Return (N, 4) xyxy boxes, (N,) scores and (N,) labels.

        Args:
            image: (H, W, 3) uint8 RGB.
            thresholds: The network's score floor, then those for ``select``.
        """
        network, sample = self.network, self.network.sample
        bgr = self.resize(image).float().permute(2, 0, 1).flip(0)
        batch = network.detector.data_preprocessor(dict(inputs=bgr[None]))
        found = network.detect(network(batch['inputs']), thresholds[0])
        rescale = 'scale_factor' in sample
        boxes = to_pixels(found.bboxes, sample, rescale=rescale, clip=network.clip_boxes)
        return tuple(self.select(found._replace(bboxes=boxes), thresholds[1:]))
