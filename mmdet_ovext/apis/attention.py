"""Vision-to-text attention maps of a fusion layer, with and without attention sinks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..formats import FilePath
from ..media.images import ImageSource, read_image
from ..models.grounding.sink_detector import SinkDetector
from ..prompts import Classes, class_names
from ..visualization.attention import Maps, draw_attention
from ..visualization.picture_file import PictureFile
from .inference.inferencer import OVInferencer

MAX_CLASSES = 12  # a row of panels each


def attention_picture(
    inferencer: OVInferencer,
    image: ImageSource,
    classes: Classes,
    *,
    layer: int = 0,
    per_class: bool = False,
) -> Image.Image:
    """Draw the attention that each place of a photo pays to each class, per head and scale.

    A class has a row of three panels: without sinks, with the inferencer's sinks, and what those
    sinks take. An inferencer that has no sinks gives the first alone.

    Args:
        inferencer: Holds a GLIP or a model of the Grounding DINO family.
        image: One file, PIL image or BGR array.
        classes: At most ``MAX_CLASSES`` names.
        layer: The fusion layer, from 0.
        per_class: Ask for each class in a prompt of its own.

    Raises:
        ValueError: If the model has no such layer, or the image or a name is unusable.
    """
    names, model = _few_names(classes), inferencer.settings['model']
    if not isinstance(inferencer.model, SinkDetector):
        raise ValueError(
            f'{model} has no attention maps: they need GLIP or a model of the Grounding DINO '
            'family, such as gdino-mini'
        )
    pixels, rows = read_image(image), []
    for prompt in [(name,) for name in names] if per_class else [names]:
        inputs, sample = inferencer.prepare(pixels, prompt)
        bare = sample.new()
        bare.set_metainfo(dict(sinks=None))
        with inferencer.running():
            maps = [
                [m.float().cpu().numpy() for m in inferencer.model.attention_maps(inputs, s, layer)]
                for s in ([bare, sample] if sample.get('sinks') else [bare])
            ]
        rows += [_panels(name, label, *maps) for label, name in enumerate(prompt)]

    asked = 'each class in a prompt of its own' if per_class else 'all classes in one prompt'
    title = f'{Path(model).name}, fusion layer {layer}' + (f', {asked}' if len(names) > 1 else '')
    if sinks := sample.get('sinks'):
        title += f', {sinks["num_sinks"]} sinks ({sinks["init"]})'
    resized = np.multiply(sample.ori_shape[1::-1], sample.scale_factor)  # width, height
    across, down = np.minimum(resized / sample.get('pad_shape', inputs.shape[1:])[1::-1], 1)
    return draw_attention(pixels, rows, title, coverage=(across, down))


def save_attention(
    photo: FilePath,
    classes: Classes,
    out: FilePath,
    *,
    layer: int = 0,
    per_class: bool = False,
    **model_options: Any,
) -> None:
    """Write :func:`attention_picture` to ``out``. Other options go to ``OVInferencer``."""
    file = PictureFile(out, 'ovext attention', [photo])
    names, pixels = _few_names(classes), read_image(photo)  # before the model takes its time
    inferencer = OVInferencer(**model_options)
    file.write(attention_picture(inferencer, pixels, names, layer=layer, per_class=per_class))


def _few_names(classes: Classes) -> tuple[str, ...]:
    if len(names := class_names(classes)) > MAX_CLASSES:
        raise ValueError(f'{len(names)} classes were given; a picture holds {MAX_CLASSES}')
    return names


def _panels(
    name: str, label: int, without: Sequence[np.ndarray], with_sinks: Sequence[np.ndarray] = ()
) -> dict[str, Maps]:
    """Pick one class's panels from the (H, C + 2, h, w) maps of each scale."""
    name = ' '.join(name.split())
    quoted = f'“{name}”' if len(name) <= 24 else f'“{name[:23]}…”'
    panels: dict[str, Maps] = {f'{quoted} without sinks': [m[:, label] for m in without]}
    if with_sinks:
        panels[f'{quoted} with sinks'] = [m[:, label] for m in with_sinks]
        panels['the sinks'] = [m[:, -2] for m in with_sinks]
    return panels
