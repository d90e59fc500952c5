"""The five AP figures of the background false-positive benchmark, against hotcoco run five times.

Both sides start from the same synthetic arrays in memory, and must agree on AP with no threshold
and at the four target FPRs. Our side also computes every other key, among them one that ranks the
boxes of negative prompts too. Both import this package, as any scoring inside mmdet does. The
default size is about that of LVIS minival.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

POSITIVES, NEGATIVES, OBJECTS = 3, 10, 3  # prompts per image; objects per positive prompt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--images', type=int, default=4809)
    parser.add_argument('--classes', type=int, default=1203)
    parser.add_argument('--boxes', type=int, default=83, help='per prompt, 300 at most')
    parser.add_argument('--seed', type=int, default=0)


def synthesise(args: argparse.Namespace, dataset: dict) -> Iterator[Any]:
    """Fill ``dataset`` with LVIS-style annotations, and yield the answer to each prompt."""
    from mmdet_ovext.formats import Answer

    rng = np.random.default_rng(args.seed)
    categories = [dict(id=c, name=str(c), frequency='f') for c in range(1, args.classes + 1)]
    dataset.update(images=[], annotations=[], categories=categories)
    for image_id in range(1, args.images + 1):
        asked = (rng.choice(args.classes, POSITIVES + NEGATIVES, replace=False) + 1).tolist()
        present, absent = asked[:POSITIVES], asked[POSITIVES:]
        labels = dict(neg_category_ids=absent, not_exhaustive_category_ids=present[: image_id % 2])
        dataset['images'].append(dict(id=image_id, width=640, height=640, **labels))
        for category_id in present:
            objects, boxes = (rng.uniform(10, 320, (n, 4)) for n in (OBJECTS, args.boxes))
            scores = rng.beta(1, 60, args.boxes)
            close = rng.random(args.boxes) < 0.1
            copied = objects[rng.integers(OBJECTS, size=close.sum())]
            boxes[close] = copied * rng.uniform(0.85, 1.15, copied.shape)
            scores[close] = rng.beta(1, 8, close.sum())
            yield Answer.from_rows(image_id, category_id, np.column_stack([boxes, scores]))
            for box in objects.tolist():
                record = dict(id=len(dataset['annotations']) + 1, area=box[2] * box[3], iscrowd=0)
                dataset['annotations'].append(
                    dict(record, image_id=image_id, category_id=category_id, bbox=box)
                )
        for category_id in absent:
            yield Answer(image_id, category_id, -np.sort(-rng.beta(1, 40, args.boxes)), None)


def ours(args: argparse.Namespace, folder: Path) -> Callable[[], dict]:
    from mmdet_ovext.evaluation import TARGETS, GroundTruth, background_fp_metrics

    dataset: dict = {}
    answers = list(synthesise(args, dataset))

    def run() -> dict:
        metrics = background_fp_metrics(answers, GroundTruth(dataset))
        return dict(ap=[metrics['AP'], *(metrics[f'AP_fpr{target}'] for target in TARGETS)])

    return run


def per_threshold(args: argparse.Namespace, folder: Path, by_size: bool) -> Callable[[], dict]:
    """Run hotcoco with no cap per image. By default it also scores objects by size."""
    import hotcoco

    from mmdet_ovext.evaluation.background_fp import TARGETS
    from mmdet_ovext.evaluation.fpr import thresholds_for_fpr

    dataset: dict = {}
    rows = np.empty((args.images * POSITIVES * args.boxes, 7))
    false_scores = np.empty((args.images * NEGATIVES, args.boxes))
    positives, negatives = iter(rows.reshape(-1, args.boxes, 7)), iter(false_scores)
    for answer in synthesise(args, dataset):
        if answer.boxes_xywh is None:
            next(negatives)[:] = answer.scores
        else:
            block = next(positives)
            block[:, 0], block[:, 6] = answer.prompt
            block[:, 1:5], block[:, 5] = answer.boxes_xywh, answer.scores

    def run() -> dict:
        truth, figures = hotcoco.COCO(dataset), []
        for threshold in (0, *thresholds_for_fpr(false_scores.ravel(), len(false_scores), TARGETS)):
            found = hotcoco.LVISResults(truth, rows[rows[:, 5] > threshold], max_dets=-1)
            evaluation = hotcoco.COCOeval(truth, found, 'bbox', lvis_style=True)
            if not by_size:
                evaluation.params.area_rng = [[0, 1e10]]
                evaluation.params.area_rng_lbl = ['all']
            evaluation.evaluate()
            evaluation.accumulate()
            assert evaluation.eval is not None
            precision = np.asarray(evaluation.eval['precision'])[:, :, :, 0, -1]
            figures.append(float(precision[precision > -1].mean()))
        return dict(ap=figures)

    return run


PEERS = {
    'hotcoco': partial(per_threshold, by_size=True),
    'hotcoco-one-size': partial(per_threshold, by_size=False),
}


def check(ours: dict, theirs: dict) -> str:
    np.testing.assert_allclose(ours['ap'], theirs['ap'], rtol=0, atol=1e-6)
    return f'the five figures differ by at most {np.abs(ours["ap"] - theirs["ap"]).max():.0e}'
