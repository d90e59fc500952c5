"""How every detector reads its prompt from a sample, and stores its answer there."""

import re
from collections.abc import Sequence

from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from ..prompts import category_names, class_names

_CAPTION = re.compile(r'\s\.\s+\S|\.\s.*\.\s*$')  # 'cat . dog' or 'cat. dog.', not 'st. bernard'


def prompted_names(sample: DetDataSample) -> tuple[str, ...]:
    """Return the class names that a sample asks for.

    Raises:
        ValueError: If there are none, or the sample uses one of mmdet's other kinds of prompt,
            which would be misread as class names.
    """
    if 'text' not in sample:
        raise ValueError(
            "no class names reached the detector: the dataset or the caller must give 'text', "
            "and PackDetInputs must list 'text' in its meta_keys"
        )
    for key in ('tokens_positive', 'caption_prompt'):
        if sample.get(key) is not None:
            raise ValueError(f"'{key}' is not supported: give 'text' as a list of class names")
    text = sample.text
    if isinstance(text, str):
        split_by_mmdet = sample.get('custom_entities') and '. ' in text.strip('. ')
        if split_by_mmdet or _CAPTION.search(text):
            raise ValueError(
                f'{text!r} looks like several classes, but a string is one class: give a list'
            )
    return class_names(text) if isinstance(text, str) else category_names(text)


def shared_names(samples: SampleList) -> tuple[str, ...]:
    """Return the class names of a batch whose images are all compared with one text table."""
    names = prompted_names(samples[0])
    if any(sample.text != samples[0].text for sample in samples):
        raise ValueError('all images of a training batch must have the same classes in `text`')
    return names


def store_answers(
    sample: DetDataSample,
    answers: list[InstanceData],
    names: Sequence[str],
    *,
    rescale: bool,
    clip: bool = True,
) -> None:
    """Merge the answers to an image's prompts into its ``pred_instances``, best first.

    Args:
        sample: The image's sample. Its ``per_class``, if set, must have been honoured.
        answers: Each with ``scores``, ``labels`` that index ``names``, and ``bboxes`` as xyxy
            fractions of the input image.
        names: All the classes asked for.
        rescale: Give boxes in the original's pixels, not the input's.
        clip: Cut boxes at the image's edges.
    """
    found = InstanceData.cat(answers)
    found = found[found.scores.argsort(descending=True, stable=True)]
    found.bboxes = to_pixels(found.bboxes, sample, rescale=rescale, clip=clip)
    found.label_names = [names[label] for label in found.labels.tolist()]
    if sample.get('per_class'):
        sample.set_metainfo(dict(answered_per_class=True))
    sample.pred_instances = found


def to_pixels(boxes: Tensor, sample: DetDataSample, *, rescale: bool, clip: bool) -> Tensor:
    """Scale xyxy fractions of the input image. The options are those of :func:`store_answers`."""
    height, width = sample.img_shape[:2]
    boxes = boxes * boxes.new_tensor([width, height] * 2)
    if rescale:
        boxes = boxes / boxes.new_tensor(sample.scale_factor).repeat(2)
        height, width = sample.ori_shape[:2]
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height] * 2)) if clip else boxes
