"""The graph of the Grounding DINO family, with its attention sinks."""

from collections.abc import Sequence

from mmdet.structures import DetDataSample
from torch import Tensor

from ..models.detections import Detections
from ..models.grounding import SinkGroundingDINO
from ..models.grounding.sinks import read_sinks
from .network import Network, check_prompts

BATCH_PIXELS = 2**22  # of all the prompts in a batch: three at 800 x 1333


class GroundingNetwork(Network):
    """Its heavy part gives, prompt by prompt, (Q, C + sinks) scores and (Q, 4) boxes."""

    def __init__(self, detector: SinkGroundingDINO, sample: DetDataSample) -> None:
        super().__init__(detector, sample)
        sinks = read_sinks(sample.get('sinks'))
        prompts = detector.split_prompts(sample, sinks)
        check_prompts(len(prompts))
        encoded = detector.encode(list(prompts.values()), sinks)
        size = max(1, BATCH_PIXELS // (sample.img_shape[0] * sample.img_shape[1]))
        self.batches = [
            detector.collate(encoded[n : n + size]) for n in range(0, len(encoded), size)
        ]
        self.widths = [len(prompt.label_tokens) for prompt in encoded]
        self.labels, self.discard = list(prompts), sinks.discard

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        embedded, widths = self.detector.embed(pixels[0], self.sample), iter(self.widths)
        outputs = []
        for batch in self.batches:
            for scores, boxes in zip(*self.detector.score_batch(embedded, batch), strict=True):
                outputs += [scores[:, : next(widths)], boxes]
        return tuple(outputs)

    def detect(self, outputs: Sequence[Tensor], floor: Tensor) -> Detections:
        answers = []
        for scores, boxes, labels in zip(outputs[::2], outputs[1::2], self.labels, strict=True):
            found = self.detector.select((scores, boxes), len(labels), self.discard)
            answers.append(Detections(found.bboxes, found.scores, found.labels + labels.start))
        found = Detections.cat(answers)
        return found.take(found.scores > floor)  # a discarded pair scores -inf
