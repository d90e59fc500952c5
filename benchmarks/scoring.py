"""Time the background false-positive figures against hotcoco run once per threshold.

Both sides start from the same synthetic arrays in memory, and must agree on the five AP figures
(no threshold, and the four target FPRs). Our side also computes every other key,
which takes a pass over the negative prompts. The default size is about that of LVIS minival.
"""

import argparse
import resource
import time
from collections.abc import Callable
from functools import partial

import hotcoco
import numpy as np

from mmdet_ovext.evaluation import TARGETS, GroundTruth, background_fp_metrics, threshold_for_fpr
from mmdet_ovext.formats import Answer

KEYS = ('AP', *(f'AP_fpr{target}' for target in TARGETS))
POSITIVES, NEGATIVES, OBJECTS = 3, 10, 3  # prompts per image; objects per positive prompt


def synthesise(args: argparse.Namespace) -> tuple[dict, list[Answer], list[Answer]]:
    """Return LVIS-style annotations, and answers to the positive and the negative prompts."""
    rng = np.random.default_rng(args.seed)
    categories = [dict(id=c, name=str(c), frequency='f') for c in range(1, args.classes + 1)]
    dataset: dict = dict(images=[], annotations=[], categories=categories)
    positives, negatives = [], []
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
            positives.append(Answer.from_rows(image_id, category_id, np.c_[boxes, scores]))
            dataset['annotations'] += [
                dict(image_id=image_id, category_id=category_id, bbox=box, area=box[2] * box[3])
                for box in objects.tolist()
            ]
        for category_id in absent:
            scores = -np.sort(-rng.beta(1, 40, args.boxes))
            negatives.append(Answer(image_id, category_id, scores, None))
    for number, box in enumerate(dataset['annotations'], start=1):
        box.update(id=number, iscrowd=0)
    return dataset, positives, negatives


def hotcoco_per_threshold(
    dataset: dict, rows: np.ndarray, negatives: list[Answer], all_areas: bool
) -> list[float]:
    """Evaluate (N, 7) result rows five times, with no cap per image."""
    false_scores = np.concatenate([answer.scores for answer in negatives])
    truth = hotcoco.COCO(dataset)
    figures = []
    for threshold in (0, *(threshold_for_fpr(false_scores, len(negatives), t) for t in TARGETS)):
        found = hotcoco.LVISResults(truth, rows[rows[:, 5] > threshold], max_dets=-1)
        evaluation = hotcoco.COCOeval(truth, found, 'bbox', lvis_style=True)
        if not all_areas:  # by default it also scores small, medium and large objects
            evaluation.params.area_rng = [[0, 1e10]]
            evaluation.params.area_rng_lbl = ['all']
        evaluation.evaluate()
        evaluation.accumulate()
        assert evaluation.eval is not None
        precision = np.asarray(evaluation.eval['precision'])[:, :, :, 0, -1]
        figures.append(float(precision[precision > -1].mean()))
    return figures


def measure(name: str, run: Callable[[], list[float]], repeats: int) -> list[float]:
    """Print the best wall time of ``run`` and its figures, and return them."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        figures = run()
        seconds.append(time.perf_counter() - start)
    print(f'{name:<12}{min(seconds):7.2f} s  ' + '  '.join(f'{ap:.6f}' for ap in figures))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--images', type=int, default=4809)
    parser.add_argument('--classes', type=int, default=1203)
    parser.add_argument('--boxes', type=int, default=83, help='per prompt, 300 at most')
    parser.add_argument('--repeats', type=int, default=3)
    parser.add_argument('--seed', type=int, default=0)
    args = parser.parse_args()

    dataset, positives, negatives = synthesise(args)
    print(
        f'{len(positives)} positive and {len(negatives)} negative prompts, '
        f'{len(positives) * args.boxes} boxes on the positive ones; {", ".join(KEYS)}'
    )

    def all_keys() -> list[float]:
        metrics = background_fp_metrics(positives + negatives, GroundTruth(dataset))
        return [metrics[key] for key in KEYS]

    ours = measure('mmdet_ovext', all_keys, args.repeats)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB
    print(f'{"":<12}peak memory {peak:.2f} GiB, imports and data included')

    ones = np.ones(args.boxes)
    rows = np.vstack(
        [np.c_[a.image_id * ones, a.boxes_xywh, a.scores, a.category_id * ones] for a in positives]
    )
    for name, all_areas in (('hotcoco x5', True), ('  one area', False)):
        run = partial(hotcoco_per_threshold, dataset, rows, negatives, all_areas)
        np.testing.assert_allclose(ours, measure(name, run, args.repeats), rtol=0, atol=1e-6)
    print('The figures agree to 1e-6.')


if __name__ == '__main__':
    main()
