"""Confidence bias: how detectors score base objects, novel objects and background."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..evaluation.confidence import (
    BIN_EDGES,
    SPLITS,
    collect_scores,
    format_confidence,
    summarise,
)
from ..formats import FilePath, read_annotations, read_results, split_classes
from ..storage import PictureFolder, Signature, check_outputs, is_in_ledger, write_json
from ..visualization.confidence import confidence_plots

__all__ = ['format_confidence', 'measure_confidence', 'save_confidence']

FORMAT_VERSION = 1
LEDGER = '.ovext-plots'
_SIGNATURE = rb'\A{"format_version": \d+, "annotations": "'


def measure_confidence(
    results: Mapping[str, FilePath],
    ann_path: FilePath,
    *,
    novel_classes: Sequence[str] = (),
    novel_where: Mapping[str, Any] | None = None,
    base_classes: Sequence[str] | None = None,
    all_images: bool = False,
) -> dict:
    """Compare the score distributions of one or more detectors on the same objects.

    Args:
        results: Each model's name, and its COCO results list for all images of ``ann_path``. Or
            the ``detections.json`` of ``ovext detect``, whose photos and classes alone then count.
        ann_path: COCO or LVIS annotations, with the novel objects.
        novel_classes: The names that were held out in training.
        novel_where: Fields of further novel categories, such as ``dict(frequency='r')``.
        base_classes: By default all the others. Classes in neither list are left out.
        all_images: The detectors ran on every image, even those for which a list has no box.

    Returns:
        The content of ``confidence.json``.

    Raises:
        ValueError: A file is malformed, a score is not from 0 to 1, there is no novel class, or
            the results cover different photos or classes.
    """
    dataset = read_annotations(ann_path, subset='val', with_files=False)
    base, novel = split_classes(
        dataset,
        ann_path,
        base_classes=base_classes,
        novel_classes=novel_classes,
        novel_where=novel_where,
    )
    if not novel:
        raise ValueError(f'{ann_path}: no category is novel, given novel_where={novel_where}')
    used, models, first = {*base, *novel}, {}, None
    for model, path in results.items():
        covered, answers = read_results(path, dataset, ann_path, per_class=False)
        for answer in answers.values():
            if answer.scores[0] > 1 or answer.scores[-1] < 0:
                raise ValueError(f'{path}: image {answer.image_id!r} has a score outside 0 to 1')
        ids = {c['name']: c['id'] for c in covered['categories'] if c['name'] in used}
        if ids.keys().isdisjoint(novel):
            raise ValueError(f'{path}: none of its classes is novel')
        image_ids = {image['id'] for image in covered['images']}
        silent = image_ids - {image_id for image_id, _ in answers}
        if silent and covered is dataset and not all_images:  # a list does not say what was asked
            raise ValueError(
                f'{path} has no box for {len(silent):,} of the {len(image_ids):,} images. If the '
                'detector ran on them all, give --all-images; if not, the annotations of its part'
            )
        first = first or (path, image_ids, ids)
        if (image_ids, ids) != first[1:]:
            raise ValueError(f'{path} and {first[0]} cover different photos or classes')

        # Objects of the classes that were not asked for stay, since they are no background.
        boxes = [box for box in dataset['annotations'] if box['image_id'] in image_ids]
        scores = collect_scores(answers, dict(covered, annotations=boxes))
        splits = {
            split: {name: scores[ids[name]] for name in names if name in ids}
            for split, names in zip(SPLITS, (base, novel), strict=True)
        }
        models[model] = dict(results=str(path), images=len(image_ids), **summarise(splits))
    header = dict(format_version=FORMAT_VERSION, annotations=str(ann_path))
    return dict(header, bin_edges=BIN_EDGES.tolist(), models=models)


def save_confidence(report: dict, out_dir: FilePath) -> list[Path]:
    """Write a report's plots and ``confidence.json`` over an earlier one's, and list them."""
    plots = confidence_plots(report)
    paths = [Path(out_dir, name) for name in (*plots, 'confidence.json')]
    inputs = [report['annotations'], *(model['results'] for model in report['models'].values())]
    ledger = Path(out_dir, LEDGER)
    outputs: dict[Path, Signature] = dict.fromkeys(paths, partial(is_in_ledger, ledger))
    check_outputs(outputs | {paths[-1]: _SIGNATURE}, inputs)
    pictures = PictureFolder(ledger, '*.png')
    for name, png in plots.items():
        pictures.write(name, png)
    write_json(paths[-1], report)
    pictures.remove_stale()
    return paths
