"""Figures 1a and 4 of OV-DQUO: what the confidence bias costs, and a t-SNE of the decoder's output.

It prints each model's AP50 as it is, with each match probability replaced by the box's IoU with
the nearest object, and with CLIP naming the true boxes. Mirroring is off. It needs scikit-learn.
"""

import argparse
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from terminaltables import AsciiTable
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from mmdet_ovext.apis import OVInferencer, read_image
from mmdet_ovext.apis.inference.loop import ImageLoop, Task
from mmdet_ovext.apis.inference.request import Request
from mmdet_ovext.apis.scoring import open_probe_set
from mmdet_ovext.evaluation import GroundTruth
from mmdet_ovext.evaluation.average_precision import Ranking, mean_ap
from mmdet_ovext.evaluation.recall import HIT_IOU, auc
from mmdet_ovext.formats import Probe, ProbeSet, ProbeSource, split_answers, split_classes
from mmdet_ovext.models.open_world import BACKGROUND_IOU
from mmdet_ovext.storage import atomic_write
from mmdet_ovext.visualization.style import SPLIT_COLORS, plot_style, to_png

WAYS = ('as detected', 'confidence = IoU', 'true boxes')
BACKGROUND_PER_PHOTO = 2
MAX_POINTS = 1000  # of each group in a plot


def choose_queries(ious: Tensor, match: Tensor, groups: Sequence[str]) -> list[tuple[str, int]]:
    """Return the most confident query on each object, then the most confident on none.

    Args:
        ious: Of the queries' boxes with all annotations, (Q, G).
        match: The queries' match probabilities, (Q,).
        groups: ``'base'`` or ``'novel'`` for each annotation, or ``''`` to pass it over.
    """
    chosen = [
        (group, int(match.masked_fill(~hits, -1).argmax()))
        for group, hits in zip(groups, ious.T >= HIT_IOU, strict=True)
        if group and hits.any()
    ]
    order = match.argsort(descending=True)
    clear = order[(ious < BACKGROUND_IOU).all(1)[order]][:BACKGROUND_PER_PHOTO]
    return chosen + [('background', query) for query in clear.tolist()]


def detect(
    inferencer: OVInferencer,
    photo: np.ndarray,
    names: tuple[str, ...],
    objects: Tensor,
    groups: Sequence[str],
) -> tuple[list[np.ndarray], list[tuple[str, np.ndarray, float]]]:
    """Run a photo in each of ``WAYS``, with one pass through the backbone and the encoder.

    Args:
        inferencer: Holds an OV-DQUO.
        photo: BGR pixels.
        names: All classes, asked together.
        objects: The annotations as xyxy fractions of the photo, (G, 4).
        groups: As for :func:`choose_queries`.

    Returns:
        For each way, (D, 6) rows of box, score and label. And for each chosen query, its group,
        its output embedding and its match probability.
    """
    model: Any = inferencer.model
    encode, predict = model.encode, model.bbox_head.predict
    encoded: list = []
    points: list[tuple[str, np.ndarray, float]] = []
    scored = objects[[bool(group) for group in groups]]

    def encode_once(*args: Any) -> Any:
        if not encoded:
            encoded.append(encode(*args))
        return encoded[0]

    def as_detected(hidden_states: Tensor, references: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, match = predict(hidden_states, references)
        for group, query in choose_queries(box_iou(boxes[0], objects), match[0], groups):
            points.append(
                (group, hidden_states[-1][0, query].cpu().numpy(), match[0, query].item())
            )
        return boxes, match

    def by_iou(*decoded: Any) -> tuple[Tensor, Tensor]:
        boxes, _ = predict(*decoded)
        return boxes, box_iou(boxes[0], scored).amax(1)[None]

    def true_boxes(*_: Any) -> tuple[Tensor, Tensor]:
        return scored[None], scored.new_ones(1, len(scored))

    rows = []
    for guess in (as_detected, by_iou, true_boxes) if len(scored) else (as_detected,):
        with (
            mock.patch.object(model, 'encode', encode_once),
            mock.patch.object(model.bbox_head, 'predict', guess),
        ):
            found = inferencer.run(photo, Request(names)).pred_instances
        rows.append(torch.column_stack([found.bboxes, found.scores, found.labels]).numpy())
    return rows + [np.zeros((0, 6))] * (len(WAYS) - len(rows)), points


def study(inferencer: OVInferencer, data: ProbeSet, split: Mapping[int, str]) -> tuple[dict, dict]:
    """Return the AP50 of each way and group, and each group's embeddings and match probabilities.

    Args:
        inferencer: Holds an OV-DQUO.
        data: The photos.
        split: ``'base'`` or ``'novel'``, by category id.
    """
    model: Any = inferencer.model
    model.test_cfg['mirror'] = False
    names, annotations = tuple(data.names[c] for c in split), defaultdict(list)
    for box in data.dataset['annotations']:
        annotations[box['image_id']].append(box)

    def ask(probe: Probe) -> tuple:
        photo, boxes = read_image(data.photo(probe.image_id)), annotations[probe.image_id]
        xywh = torch.tensor([box['bbox'] for box in boxes], dtype=torch.float32).view(-1, 4)
        objects = box_convert(xywh, 'xywh', 'xyxy') / torch.tensor(photo.shape[1::-1] * 2)
        groups = ['' if box['iscrowd'] else split.get(box['category_id'], '') for box in boxes]
        return detect(inferencer, photo, names, objects.to(inferencer.device), groups)

    answers: dict[str, list] = defaultdict(list)
    points: dict[str, list] = defaultdict(list)
    with ImageLoop(count=data.probes.__len__) as loop:
        for task, (found, chosen) in loop.run((Task('', probe) for probe in data.probes), ask):
            for way, rows in zip(WAYS, found, strict=True):
                parts = split_answers(task.image.image_id, list(split), rows)
                answers[way] += [x for x in parts if x.category_id in task.image.category_ids]
            for group, *point in chosen:
                points[group].append(point)

    scores, truth = {}, GroundTruth(data.dataset)
    for way in WAYS:
        ranking = Ranking(answers[way], truth)
        [table] = ranking.average_precision()
        for group in ('base', 'novel'):
            members = np.array([split[c] == group for c in ranking.category_ids.tolist()])
            scores[way, group] = mean_ap(table[:, members])[1]
    return scores, points


def draw_tsne(models: Mapping[str, dict]) -> bytes:
    """Give each model a panel with a t-SNE of its own, since their spaces differ."""
    with plot_style():
        figure = Figure((5 * len(models), 5.4), layout='constrained')
        panels = figure.subplots(1, len(models), squeeze=False)[0]
        for panel, (name, points) in zip(panels, models.items(), strict=True):
            groups = {
                group: points[group][:MAX_POINTS] for group in ('background', 'base', 'novel')
            }
            table = np.array([embedding for part in groups.values() for embedding, _ in part])
            places = TSNE(perplexity=min(30, len(table) - 1), random_state=0).fit_transform(table)
            parts = np.split(places, np.cumsum([len(part) for part in groups.values()])[:-1])
            for group, part in zip(groups, parts, strict=True):
                label = f'{group} ({len(part)})'
                panel.scatter(*part.T, s=14, c=SPLIT_COLORS[group], alpha=0.75, lw=0, label=label)
            panel.set(title=name, xticks=[], yticks=[])
            panel.legend(loc='upper center', bbox_to_anchor=(0.5, 0), ncols=3, frameon=False)
        return to_png(figure, dpi=110)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('out', type=Path, help='the folder for tsne.png')
    add(
        '--model',
        nargs='+',
        action='append',
        required=True,
        metavar=('M', 'WEIGHTS'),
        help='a name or a config, and perhaps its weights; may be repeated',
    )
    add('--ann', required=True, help='annotations with the novel objects')
    add('--images', help='their photos')
    add('--novel-classes', nargs='+', required=True, metavar='NAME')
    add('--max-images', type=int, metavar='N', help='a draw of this many (default: all)')
    args = parser.parse_args(argv)

    names = [Path(model).stem for model, *_ in args.model]
    if len(set(names)) < len(names):
        names = [' '.join(words) for words in args.model]
    if max(map(len, args.model)) > 2:
        parser.error('each model needs a --model of its own')
    data = open_probe_set(ProbeSource(args.ann, args.images, max_images=args.max_images))
    _, novel = split_classes(data.dataset, args.ann, novel_classes=args.novel_classes)
    split = {c: 'novel' if name in novel else 'base' for c, name in data.names.items()}

    rows, models = [['AP50', '', *WAYS, 'AUC against background']], {}
    for name, words in zip(names, args.model, strict=True):
        scores, points = study(OVInferencer(*words), data, split)
        match = {group: [x for _, x in points[group]] for group in SPLIT_COLORS}
        for group in ('base', 'novel'):
            area = auc(match[group], match['background'])
            cells = [f'{100 * x:.1f}' if (x := scores[way, group]) >= 0 else '-' for way in WAYS]
            rows.append([name, group, *cells, '-' if area is None else f'{area:.3f}'])
        models[name] = points
    print(AsciiTable(rows).table)
    with atomic_write(args.out / 'tsne.png') as file:
        file.write(draw_tsne(models))


if __name__ == '__main__':
    main()
