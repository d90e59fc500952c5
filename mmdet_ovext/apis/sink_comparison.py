"""Detections without and with attention sinks, side by side."""

import os
from collections.abc import Sequence
from typing import Any

from PIL import Image

from ..formats import FilePath
from ..media.images import ImageSource, read_image
from ..prompts import Classes
from ..visualization.panels import draw_panel, join_panels
from ..visualization.picture_file import PictureFile
from .inference.inferencer import OVInferencer
from .inference.loop import ImageLoop, Task
from .inference.probing import describe_sinks
from .inference.request import make_request
from .inference.selection import select_boxes

MAX_PHOTOS = 24  # a row each; WebP ends at 16,383 pixels


def comparison_picture(
    inferencer: OVInferencer,
    images: ImageSource | Sequence[ImageSource],
    classes: Classes,
    *,
    per_class: bool = False,
    score_thr: float | None = None,
) -> Image.Image:
    """Draw each photo twice: with the boxes that the model finds without sinks, and with its own.

    Args:
        inferencer: Holds a model with sinks.
        images: One, or at most ``MAX_PHOTOS``, of: a file, a PIL image or a BGR array.
        classes: As for a call of ``inferencer``, like the other two.
        per_class: Ask for each class in a prompt of its own.
        score_thr: Of both sides; by default the model's.

    Raises:
        ValueError: If the model has no sinks, or an image, a name or the threshold is unusable.
    """
    photos, sinks = _few_photos(images), inferencer.fingerprint['sinks']
    request = inferencer.accept(make_request(classes, per_class, score_thr))
    if not sinks:
        raise ValueError(
            f'{inferencer.settings["model"]} has no attention sinks to compare: that takes GLIP or '
            'a model of the Grounding DINO family, such as gdino-mini, with 1 or more sinks'
        )

    def draw_row(photo: ImageSource) -> list[Image.Image]:
        pixels = read_image(photo)
        whole = inferencer.windows(pixels.shape[1], pixels.shape[0], request)
        samples = inferencer.compare_sinks(pixels, request.prompt, [None, sinks], request.per_class)
        return [
            draw_panel(pixels, select_boxes([sample.pred_instances], whole, request))
            for sample in samples
        ]

    with ImageLoop(count=photos.__len__, delay=2) as loop:
        rows = [row for _, row in loop.run((Task('', photo) for photo in photos), draw_row)]
    return join_panels([describe_sinks(None), describe_sinks(sinks)], rows)


def save_comparison(
    photos: FilePath | Sequence[FilePath],
    classes: Classes,
    out: FilePath,
    *,
    per_class: bool = False,
    score_thr: float | None = None,
    **model_options: Any,
) -> None:
    """Write :func:`comparison_picture` to ``out``. Other options go to ``OVInferencer``."""
    paths = _few_photos(photos)
    file = PictureFile(out, 'ovext compare-sinks', paths)
    names = make_request(classes, per_class, score_thr).names  # before the model takes its time
    for path in paths:
        if not os.path.isfile(path):
            raise FileNotFoundError(f'{path}: no such photo')
    inferencer = OVInferencer(**model_options)
    file.write(
        comparison_picture(inferencer, paths, names, per_class=per_class, score_thr=score_thr)
    )


def _few_photos(images: Any) -> list:
    photos = [images] if isinstance(images, ImageSource) else list(images)
    if not 0 < len(photos) <= MAX_PHOTOS:
        raise ValueError(f'{len(photos)} photos were given; a picture holds 1 to {MAX_PHOTOS}')
    return photos
