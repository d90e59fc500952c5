"""What GLIP and Grounding DINO share: from an image's names and sinks to its detections."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from ...checkpoints import StrictLoading
from ..samples import prompted_names, store_answers
from .prompt_tokens import clean_name, split_into_prompts, tokenize_names
from .sinks import NO_SINKS, Sinks, read_sinks

NameIds = Sequence[list[int]]  # the token ids of each name of one prompt


class SinkDetector(StrictLoading, BaseDetector, ABC):
    """A base to put ahead of one of mmdet's early-fusion detectors.

    ``predict`` reads ``text``, ``per_class`` and ``sinks`` from each sample. A list that does not
    fit one prompt is asked in several, each with the sinks and its own cap on boxes.
    """

    language_model: Any
    bbox_head: Any
    extract_feat: Any
    test_cfg: Any

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict | list:
        if any('sinks' in sample for sample in batch_data_samples):
            raise ValueError(
                'attention sinks are not used in training: remove SinkPromptTransform from the '
                'training pipeline'
            )
        return super().loss(batch_inputs, batch_data_samples)

    def get_tokens_and_prompts(self, text: str | Sequence[str], *args: Any, **kwargs: Any) -> Any:
        """Give mmdet's ``loss`` the names of a class list as ``predict`` reads them.

        mmdet would cut a name at a dot, and teach as background the boxes of a class that has no
        tokens or lies past the end of the prompt.
        """
        if not isinstance(text, str):
            name_ids = tokenize_names(self.language_model.tokenizer, text)
            if len(prompts := self._split(text, name_ids, NO_SINKS, max_names=-1)) > 1:
                raise ValueError(
                    f'a training prompt has room for {len(prompts[0])} of its {len(text)} classes: '
                    "put fewer classes in each, as mmdet's RandomSamplingNegPos does"
                )
            text = list(map(clean_name, text))
        return super().get_tokens_and_prompts(text, *args, **kwargs)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Add ``pred_instances``: bboxes, scores, labels and label_names, by falling score."""
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            [answers] = self._answer(image, sample, [read_sinks(sample.get('sinks'))])
            _store(sample, answers, rescale)
        return batch_data_samples

    def compare_sinks(
        self, image: Tensor, sample: DetDataSample, variants: Sequence[dict | None]
    ) -> SampleList:
        """Predict on one preprocessed (3, height, width) image under several sink settings.

        The backbone runs once, and settings that differ only in ``discard`` share the rest too.

        Args:
            image: The image.
            sample: Its sample, whose own ``sinks`` play no part.
            variants: Each the ``settings`` of a ``SinkPromptTransform``, or None for no sinks.

        Returns:
            For each variant, a copy of the sample with its ``pred_instances``.
        """
        results = [sample.new() for _ in variants]
        all_answers = self._answer(image, sample, [read_sinks(sinks) for sinks in variants])
        for result, sinks, answers in zip(results, variants, all_answers, strict=True):
            result.set_metainfo(dict(sinks=sinks))
            _store(result, answers, rescale=True)
        return results

    def attention_maps(self, image: Tensor, sample: DetDataSample, layer: int = 0) -> list[Tensor]:
        """Show where the vision tokens look in a fusion layer (figures 4 and 7 of the paper).

        Returns:
            For each scale, (H, C + 2, height, width) shares that sum to 1 over the second axis:
            each name, then the sinks with their dots, then the other delimiters.
        """
        if not 0 <= layer < self.num_fusion_layers:
            raise ValueError(f'layer must be from 0 to {self.num_fusion_layers - 1}, got {layer}')
        names, sinks = prompted_names(sample), read_sinks(sample.get('sinks'))
        name_ids = tokenize_names(self.language_model.tokenizer, names)
        if len(self._split(names, name_ids, sinks, max_names=-1)) > 1:
            raise ValueError('attention maps show one prompt, and these classes need several')
        return self._attend(self.embed(image, sample), name_ids, sinks, layer)

    def _answer(
        self, image: Tensor, sample: DetDataSample, variants: Sequence[Sinks]
    ) -> list[list[InstanceData]]:
        """Return the answer to each prompt, for each variant."""
        passes = defaultdict(list)
        for index, sinks in enumerate(variants):
            passes[replace(sinks, discard='pair')].append(index)
        splits = {sinks: self.split_prompts(sample, sinks) for sinks in passes}

        embedded = self.embed(image, sample)
        answers: list[list[InstanceData]] = [[] for _ in variants]
        for sinks, prompts in splits.items():
            outputs = self._score(embedded, list(prompts.values()), sinks)
            for labels, output in zip(prompts, outputs, strict=True):
                for index in passes[sinks]:
                    found = self.select(output, len(labels), variants[index].discard)
                    found.labels = found.labels + labels.start
                    answers[index].append(found)
        return answers

    def split_prompts(self, sample: DetDataSample, sinks: Sinks) -> dict[range, NameIds]:
        """Return the labels and the token ids of each prompt that a sample's names need."""
        names = prompted_names(sample)
        name_ids = tokenize_names(self.language_model.tokenizer, names)
        max_names = 1 if sample.get('per_class') else (self.test_cfg or {}).get('chunked_size', -1)
        prompts = self._split(names, name_ids, sinks, max_names)
        return {labels: name_ids[labels.start : labels.stop] for labels in prompts}

    def _split(
        self, names: Sequence[str], name_ids: NameIds, sinks: Sinks, max_names: int
    ) -> list[range]:
        return split_into_prompts(
            names,
            name_ids,
            max_tokens=self.max_prompt_tokens,
            sink_tokens=sinks.num_tokens(self.language_model.tokenizer),
            max_names=max_names,
        )

    def embed(self, image: Tensor, sample: DetDataSample) -> Any:
        """Run all that does not depend on the prompt, on one (3, height, width) image."""
        # Padding to the size of other images would change Swin's windows and the group norms.
        height, width = sample.get('pad_shape', image.shape[1:])
        return self._embed_image(image[None, :, :height, :width], sample)

    @property
    @abstractmethod
    def max_prompt_tokens(self) -> int:
        """The longest prompt, delimiters included."""

    @property
    @abstractmethod
    def num_fusion_layers(self) -> int:
        """How many times vision and text attend to each other."""

    @abstractmethod
    def _embed_image(self, image: Tensor, sample: DetDataSample) -> Any:
        """Compute :meth:`embed`, on a (1, 3, height, width) image without its batch's padding."""

    @abstractmethod
    def _score(self, embedded: Any, prompts: Sequence[NameIds], sinks: Sinks) -> Iterator[Any]:
        """Yield what ``select`` needs for each prompt, whatever the discard rule."""

    @abstractmethod
    def select(self, output: Any, num_classes: int, discard: str) -> InstanceData:
        """Return one prompt's scores, labels, and bboxes as xyxy fractions of the image.

        Rows whose score is -inf are dropped later, for all of the image's prompts at once.
        """

    @abstractmethod
    def _attend(self, embedded: Any, name_ids: NameIds, sinks: Sinks, layer: int) -> list[Tensor]:
        """Compute :meth:`attention_maps`."""


def _store(sample: DetDataSample, answers: list[InstanceData], rescale: bool) -> None:
    if 'sinks' in sample:
        sample.set_metainfo(dict(answered_with_sinks=True))
    found = InstanceData.cat(answers)
    kept = found[~found.scores.isneginf()]
    store_answers(sample, [kept], prompted_names(sample), rescale=rescale)
