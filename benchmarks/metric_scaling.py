"""Measure the time and memory of BackgroundFPMetric at multiples of LVIS minival's size.

Images, prompts and classes all grow with the scale. Each runs in a process of its own, on Linux.
"""

import argparse
import json
import logging
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from mmengine.logging import MMLogger

from mmdet_ovext.evaluation import BackgroundFPMetric

IMAGES, CLASSES = 4809, 1203  # at scale 1
PROMPTS, POSITIVES = 13, 3  # per image
BOXES, OBJECTS, NEAR = 300, 3, 30  # per prompt; a positive one has NEAR boxes close to its objects
SCENES = 100  # images share their boxes, so that making them up takes little of the time


def make_scene(rng: np.random.Generator) -> tuple[list, dict]:
    """Return the xywh objects of an image's positive prompts, and a detector's answer."""
    objects = rng.uniform(10, 320, (POSITIVES, OBJECTS, 4))
    boxes, scores = rng.uniform(10, 320, (PROMPTS, BOXES, 4)), rng.random((PROMPTS, BOXES)) ** 8 / 2
    near = np.tile(objects, (1, NEAR // OBJECTS, 1))
    boxes[:POSITIVES, :NEAR] = near * rng.uniform(0.85, 1.15, near.shape)
    scores[:POSITIVES, :NEAR] = rng.random((POSITIVES, NEAR)) ** 4
    boxes[..., 2:] += boxes[..., :2]
    ranked, order = torch.tensor(scores).float().flatten().sort(descending=True)
    bboxes = torch.tensor(boxes).float().flatten(0, 1)[order]
    return objects.tolist(), dict(bboxes=bboxes, scores=ranked, labels=order // BOXES)


def write_annotations(path: Path, asked: list[list[int]], scenes: list, classes: int) -> None:
    """Write LVIS annotations in which each image's first prompts are its positive ones."""
    images = [
        dict(id=i, neg_category_ids=ids[POSITIVES:], not_exhaustive_category_ids=[])
        for i, ids in enumerate(asked)
    ]
    boxes = [
        dict(image_id=i, category_id=category_id, bbox=box)
        for i, ids in enumerate(asked)
        for category_id, objects in zip(ids, scenes[i % SCENES][0], strict=False)
        for box in objects
    ]
    categories = [dict(id=c, name=str(c), frequency='rcf'[c % 3]) for c in range(classes)]
    path.write_text(json.dumps(dict(images=images, annotations=boxes, categories=categories)))


def memory(key: str) -> float:
    """Return a figure of this process in GiB."""
    [kilobytes] = re.findall(rf'{key}:\s*(\d+)', Path('/proc/self/status').read_text())
    return int(kilobytes) / 2**20


def measure(scale: float, ann_file: Path) -> None:
    """Print what it takes to read the annotations, process every image and compute the keys."""
    rng, classes = np.random.default_rng(0), round(CLASSES * scale)
    scenes = [make_scene(rng) for _ in range(SCENES)]
    asked = [
        rng.choice(classes, PROMPTS, replace=False).tolist() for _ in range(round(IMAGES * scale))
    ]
    write_annotations(ann_file, asked, scenes, classes)

    before, start = memory('VmRSS'), time.perf_counter()
    metric = BackgroundFPMetric(str(ann_file))
    positive = [place < POSITIVES for place in range(PROMPTS)]
    for i, ids in enumerate(asked):
        found = scenes[i % SCENES][1]
        found = dict(found, scores=found['scores'] * rng.uniform(0.5, 1))
        sample = dict(img_id=i, prompt_cat_ids=ids, prompt_positive=positive, pred_instances=found)
        metric.process(None, [dict(sample, answered_per_class=True)])
    metric.compute_metrics(metric.results)
    print(
        f'scale {scale:g}: {len(asked) * PROMPTS:,} prompts, {classes:,} classes, '
        f'{time.perf_counter() - start:.1f} s, {memory("VmHWM") - before:.2f} GiB',
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('scales', type=float, nargs='+', help='10 needs about 8 GiB')
    MMLogger.get_current_instance().setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        for scale in parser.parse_args().scales:
            arguments = (scale, Path(folder, 'ann.json'))
            child = multiprocessing.get_context('fork').Process(target=measure, args=arguments)
            child.start()
            child.join()
            if child.exitcode:
                raise SystemExit(f'scale {scale:g} failed with status {child.exitcode}')


if __name__ == '__main__':
    main()
