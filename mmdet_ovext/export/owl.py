"""The graph of OWL-ViT and OWLv2."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from ..models.detections import Detections
from ..models.owl import OwlDetector, OWLv2, TokenFeatures
from ..models.samples import prompted_names
from ..prompts import plain_name
from .network import Network


class OwlNetwork(Network):
    """Its heavy part gives :class:`TokenFeatures`, which depend on no name."""

    def __init__(self, detector: OwlDetector, sample: DetDataSample) -> None:
        super().__init__(detector, sample)
        names = [plain_name(name) for name in prompted_names(sample)]
        queries, taught = detector.embed_names(names), sample.get('taught') or {}
        # All but groups and taught names go in one stack, so the graph does not grow with them.
        alone = [n for n, name in enumerate(names) if queries[n].dim() > 1 or name in taught]
        stacked = sorted(set(range(len(names))).difference(alone))
        self.queries = [queries[n] for n in alone]
        self.lessons = [taught.get(names[n]) for n in alone]
        if stacked:
            self.queries.append(torch.stack([queries[n] for n in stacked])[:, None])
            self.lessons.append(None)
        self.labels = torch.tensor(alone + stacked)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.detector.token_features(pixels[0], self.sample))

    def detect(self, outputs: Sequence[Tensor], floor: Tensor) -> Detections:
        per_class = bool(self.sample.get('per_class'))
        found = self.detector.detect(
            TokenFeatures(*outputs), self.queries, self.lessons, floor=floor, per_class=per_class
        )
        return found._replace(labels=self.labels[found.labels])


class Owlv2Network(OwlNetwork):
    """Holds transformers' processor too. The number of tokens varies: those in the padding go."""

    def __init__(self, detector: OWLv2, sample: DetDataSample) -> None:
        super().__init__(detector, sample)

        def process(image: Tensor) -> Tensor:
            return detector.processor.image_processor(image)['pixel_values'][0][None]

        # It branches on tensors that hold only sizes, so it is recorded on real values first.
        blank = torch.zeros(3, *sample.img_shape[:2], dtype=torch.uint8)
        self.process = make_fx(process, _error_on_data_dependent_ops=False)(blank)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        height, width = self.sample.img_shape[:2]
        square = self.process(pixels[0, :, :height, :width].byte())
        return tuple(self.detector.encode_square(square, self.sample))
