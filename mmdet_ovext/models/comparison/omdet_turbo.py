"""OmDet-Turbo (Zhao et al., 2024), whose decoder reads a task sentence that lists the classes."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ..transformers_detector import TransformersDetector


@MODELS.register_module()
class OmDetTurbo(TransformersDetector):
    """Runs the backbone and encoder once for an image, and the decoder once for each prompt.

    transformers cuts a long task sentence short. Here a list that does not fit is asked in several
    prompts, each with its own cap on boxes.

    Args:
        nms_iou: The overlap above which a box suppresses a weaker one of its class.
        **kwargs: Those of :class:`TransformersDetector`.
    """

    family = 'OmDetTurbo'

    def __init__(self, *, nms_iou: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.nms_iou = nms_iou
        self.max_tokens = self.network.config.text_config.max_position_embeddings

    def _answer(
        self, image: Tensor, sample: DetDataSample, names: Sequence[str]
    ) -> list[InstanceData]:
        pixels = self._process(image, sample)
        levels = self.network.encoder(self.network.vision_backbone(pixels)).extracted_states
        levels = [level.float() for level in levels]
        answers = []
        with torch.autocast(pixels.device.type, enabled=False):
            for prompt in self._split(names, bool(sample.get('per_class'))):
                found = self._ask(levels, names[prompt])
                found.labels = found.labels + prompt.start
                answers.append(found)
        return answers

    def _split(self, names: Sequence[str], per_class: bool) -> Iterator[slice]:
        start = 0
        for stop in range(1, len(names)):
            longer = self.processor.tokenizer(_task(names[start : stop + 1]), verbose=False)
            if per_class or len(longer['input_ids']) > self.max_tokens:
                yield slice(start, stop)
                start = stop
        yield slice(start, len(names))

    def _ask(self, levels: list[Tensor], names: Sequence[str]) -> InstanceData:
        encode = self.network.language_backbone
        classes = encode(self._tokenize(names, self.max_tokens)['input_ids'], encode_type='class')
        task = self._tokenize([_task(names)], self.max_tokens)
        decoded = self.network.decoder(
            levels, classes[:, None], *encode(task['input_ids'], task['attention_mask'])
        )
        outputs = SimpleNamespace(
            decoder_coord_logits=decoded.decoder_coords[-1],
            decoder_class_logits=decoded.decoder_classes[-1],
            classes_structure=[len(names)],
        )
        [found] = self.processor.post_process_grounded_object_detection(
            outputs, threshold=0.0, nms_threshold=self.nms_iou, target_sizes=[(1, 1)]
        )
        best = InstanceData(bboxes=found['boxes'], scores=found['scores'], labels=found['labels'])
        return best[: self.max_per_img]  # NMS has sorted them


def _task(names: Sequence[str]) -> str:
    """The sentence that transformers' processor writes."""
    return f'Detect {", ".join(names)}.'
