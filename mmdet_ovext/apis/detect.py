"""The work of ``ovext detect``: photos in, a COCO data set and drawn pictures out."""

import io
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mmengine.structures import InstanceData
from tqdm import tqdm

from ..formats import refuse_overwriting, replace_pictures, write_json
from ..formats.detections import FORMAT_VERSION
from ..prompts import class_names
from ..visualization import draw_detections
from .images import OUTPUT_MARKER, find_photos, read_image
from .inferencer import OVInferencer, check_score_thr

RESULTS_FILE = 'detections.json'
PICTURES_FOLDER = 'drawn'


def detect_photos(
    inputs: str | os.PathLike | Iterable[str | os.PathLike],
    classes: str | Iterable[str],
    out_dir: str | os.PathLike,
    *,
    model: str | os.PathLike,
    per_class: bool = False,
    score_thr: float | None = None,
    **model_options: Any,
) -> dict:
    """Detect the classes in every photo, one at a time, printing what each holds.

    Inputs, classes and the output folder are checked before the model loads. A photo that cannot
    be read is reported on stderr and listed in ``info['unreadable']``; the rest go on.

    Args:
        inputs: Files and folders. A photo that is reached twice is done once.
        classes: Class names.
        out_dir: Receives ``detections.json`` and a folder of drawn pictures, in place of an
            earlier run's.
        model: As for :class:`OVInferencer`.
        per_class: As for a call of :class:`OVInferencer`.
        score_thr: Likewise.
        **model_options: The other arguments of :class:`OVInferencer`.

    Returns:
        The COCO data set that was written.
    """
    names = class_names(classes)
    check_score_thr(score_thr)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    found = (photo for path in paths for photo in find_photos(path))
    photos = list({photo.resolve(): photo for photo in found}.values())
    out_dir = Path(out_dir)
    _check_out_dir(out_dir, photos)

    inferencer = OVInferencer(model, **model_options)
    score_thr = inferencer.score_thr if score_thr is None else score_thr
    settings = dict(inferencer.settings, per_class=per_class, score_thr=score_thr)

    images: list[dict] = []
    annotations: list[dict] = []
    unreadable = []
    progress = tqdm(photos, unit='photo', leave=False, disable=None)  # None: only on a terminal
    with replace_pictures(out_dir / PICTURES_FOLDER / OUTPUT_MARKER, '*.jpg') as write_picture:
        for image_id, photo in enumerate(progress, start=1):
            try:
                image = read_image(photo)
            except ValueError as error:
                tqdm.write(f'skipped {error}', file=sys.stderr)
                unreadable.append(dict(file_name=str(photo), error=str(error)))
                continue
            instances = inferencer.predict(
                image, names, per_class=per_class, score_thr=score_thr, img_path=str(photo)
            ).pred_instances
            # The id keeps equal names apart; the cut keeps the name within any file system's limit.
            name = f'{image_id:05d}_{photo.stem[:50]}.jpg'
            draw_detections(image, instances).save(jpeg := io.BytesIO(), 'JPEG', quality=90)
            write_picture(name, jpeg.getvalue())
            (height, width), picture = image.shape[:2], f'{PICTURES_FOLDER}/{name}'
            images.append(
                dict(id=image_id, file_name=str(photo), width=width, height=height, picture=picture)
            )
            annotations += _annotations(instances, image_id, len(annotations) + 1)
            tqdm.write(f'{photo}: {describe(instances)}')

        dataset = dict(
            info=dict(format_version=FORMAT_VERSION, settings=settings, unreadable=unreadable),
            images=images,
            categories=[dict(id=index, name=name) for index, name in enumerate(names, start=1)],
            annotations=annotations,
        )
        write_json(out_dir / RESULTS_FILE, dataset)
    print(_summary(dataset, out_dir))
    return dataset


def describe(instances: InstanceData) -> str:
    """Say what was found, as in ``cat 0.91, person x3 (best 0.84)``."""
    scores = defaultdict(list)
    for name, score in zip(instances.label_names, instances.scores.tolist(), strict=True):
        scores[name].append(score)
    parts = [
        f'{name} {found[0]:.2f}'
        if len(found) == 1
        else f'{name} x{len(found)} (best {max(found):.2f})'
        for name, found in scores.items()
    ]
    return ', '.join(parts) or 'nothing'


def _check_out_dir(out_dir: Path, photos: Sequence[Path]) -> None:
    if out_dir.exists() and not out_dir.is_dir():
        raise ValueError(f'{out_dir}: the output folder is a file')
    pictures = out_dir / PICTURES_FOLDER
    if any(pictures.glob('*')) and not (pictures / OUTPUT_MARKER).exists():
        raise ValueError(f'{pictures} holds files that ovext did not write: choose another output')
    refuse_overwriting(photos, pictures)
    refuse_overwriting(photos, out_dir / RESULTS_FILE)


def _annotations(instances: InstanceData, image_id: int, first_id: int) -> list[dict]:
    rows = zip(
        instances.bboxes.tolist(), instances.scores.tolist(), instances.labels.tolist(), strict=True
    )
    return [
        dict(
            id=annotation_id,
            image_id=image_id,
            category_id=label + 1,
            bbox=[x1, y1, x2 - x1, y2 - y1],
            area=(x2 - x1) * (y2 - y1),
            iscrowd=0,
            score=score,
        )
        for annotation_id, ((x1, y1, x2, y2), score, label) in enumerate(rows, start=first_id)
    ]


def _summary(dataset: dict, out_dir: Path) -> str:
    info, annotations = dataset['info'], dataset['annotations']
    with_boxes = len({annotation['image_id'] for annotation in annotations})
    return (
        f'Boxes above {info["settings"]["score_thr"]:g}: {len(annotations)}. '
        f'Photos: {with_boxes} with boxes, {len(dataset["images"]) - with_boxes} without, '
        f'{len(info["unreadable"])} unreadable.\n'
        f'Wrote {out_dir / RESULTS_FILE} and pictures in {out_dir / PICTURES_FOLDER}'
    )
