"""Try two remedies of the sinks paper's appendix A.4 on gdino-mini, without sinks.

`heads` disables the fusion heads that attend most to absent classes. `exemplar` pastes an object
of the class into a margin, and `margin`, its control, leaves that margin empty. Heads and exemplars
are chosen on --train alone. Each remedy writes a results file for `ovext benchmark --results`,
which must get the same data options. A killed run continues.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any
from unittest import mock

import mmcv
import numpy as np
import torch
from mmcv.transforms import Resize
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ovext.apis import OVInferencer, read_image
from mmdet_ovext.apis.inference.loop import open_journal
from mmdet_ovext.apis.inference.probing import answer_probes, journal_settings, stored_answers
from mmdet_ovext.apis.scoring import open_probe_set
from mmdet_ovext.apis.sink_search.search import IMAGES, PROMPTS
from mmdet_ovext.evaluation import GroundTruth, background_fp_metrics
from mmdet_ovext.evaluation.recall import best_ious
from mmdet_ovext.formats import Answer, ProbeSet, ProbeSource, write_results
from mmdet_ovext.storage import atomic_write, digest, hash_bytes
from mmdet_ovext.visualization.boxes import to_jpeg
from mmdet_ovext.visualization.panels import draw_panel, join_panels
from ovext.data_options import add_data_options, probe_source

MODEL = 'gdino-mini'
REMEDIES = ('heads', 'margin', 'exemplar')
HEAD_COUNTS = (1, 2, 3, 4)  # up to half of the model's
MARGIN = 0.4  # of the photo's width
FILL = 0.9  # the most of the margin's width and height that an exemplar takes
GREY = 114
CANDIDATES = 3  # for each class's exemplar
PHOTOS_DRAWN = 3

Head = tuple[int, int]  # fusion layer, head


def answer_all(inferencer: OVInferencer, data: ProbeSet, path: Path, remedy: Any) -> list[Answer]:
    """Ask every prompt without sinks. ``remedy`` is what else the journal's answers depend on."""
    settings = dict(journal_settings(inferencer, [None], data), remedy=remedy)
    with open_journal(path, settings) as journal:
        unusable = answer_probes(inferencer, [None], data, journal)
        return list(stored_answers(journal, None, data.without(unusable)))


def rank_heads(inferencer: OVInferencer, data: ProbeSet) -> dict[Head, float]:
    """Return each head's mean attention to the name of a negative prompt, largest first."""
    model: Any = inferencer.model
    shares = []
    for probe in data.probes:
        pixels = read_image(data.photo(probe.image_id))
        for name, positive in zip(data.text(probe), probe.positive, strict=True):
            if positive:
                continue
            with inferencer.running():
                prompt = inferencer.prepare(pixels, (name,))
                layers = [model.attention_maps(*prompt, i) for i in range(model.num_fusion_layers)]
            cells = [torch.cat([scale[:, 0].flatten(1) for scale in maps], 1) for maps in layers]
            shares.append(torch.stack(cells).mean(2).cpu())  # (layers, H)
    means = np.ndenumerate(torch.stack(shares).mean(0).numpy())
    return {(layer, head): float(x) for (layer, head), x in sorted(means, key=lambda x: -x[1])}


@contextmanager
def disabled_heads(model: Any, heads: Sequence[Head]) -> Iterator[None]:
    """Cut these heads' output to the vision tokens, the direction that the paper blames."""
    attentions = [block.attn for block in model.encoder.fusion_layers]
    weights = [attn.out_v_proj.weight.data for attn in attentions]
    saved = [weight.clone() for weight in weights]
    for layer, head in heads:
        weights[layer].unflatten(1, (attentions[layer].num_heads, -1))[:, head] = 0
    try:
        yield
    finally:
        for weight, original in zip(weights, saved, strict=True):
            weight.copy_(original)


@contextmanager
def remembered_features(model: Any) -> Iterator[None]:
    """Run the backbone once per image."""
    known: dict[str, Any] = {}
    compute = model.extract_feat

    def extract_feat(image: Tensor) -> Any:
        if (key := digest([image])) not in known:
            known[key] = compute(image)
        return known[key]

    with mock.patch.object(model, 'extract_feat', extract_feat):
        yield


def choose_heads(inferencer: OVInferencer, train: ProbeSet, folder: Path) -> list[Head]:
    """Return the first heads of :func:`rank_heads`: as many as give the best AP at FPR 0.05."""
    truth, scores = GroundTruth(train.dataset), {}
    with remembered_features(inferencer.model):
        shares = rank_heads(inferencer, train)
        print('Attention to absent names:', ', '.join(f'{h} {x:.1%}' for h, x in shares.items()))
        for count in (0, *HEAD_COUNTS):
            with disabled_heads(inferencer.model, heads := list(shares)[:count]):
                answers = answer_all(inferencer, train, folder / f'train-{count}.journal', heads)
            scores[count] = background_fp_metrics(answers, truth)['AP_fpr0.05']
            print(f'{count} heads off: AP {scores[count]:.3f} at FPR 0.05 on the training photos')
    return list(shares)[: max(HEAD_COUNTS, key=scores.__getitem__)]


def candidate_exemplars(train: ProbeSet) -> dict[str, list[np.ndarray]]:
    """Crop each class's largest objects, first those clear of other objects and of the border."""
    by_image, by_class = defaultdict(list), defaultdict(list)
    for box in train.dataset['annotations']:
        x, y, width, height = box['bbox']
        by_image[box['image_id']].append((box, (x, y, x + width, y + height)))
    for image_id, boxes in by_image.items():
        size = [train.images[image_id][key] for key in ('width', 'height')]
        for box, corners in boxes:
            alone = not best_ious(corners, [x for other, x in boxes if other is not box]).any()
            whole = min(*corners[:2], *np.subtract(size, corners[2:])) >= 2
            merit = not box['iscrowd'], alone, whole, min(box['bbox'][2:])
            by_class[train.names[box['category_id']]].append((merit, image_id, corners))
    return {
        name: [
            mmcv.imcrop(read_image(train.photo(image_id)), np.array(corners))
            for _, image_id, corners in sorted(objects, reverse=True)[:CANDIDATES]
        ]
        for name, objects in by_class.items()
    }


def add_margin(photo: np.ndarray, exemplar: np.ndarray | None) -> np.ndarray:
    """Widen a photo to the right, and centre the exemplar there."""
    height, width = photo.shape[0], round(MARGIN * photo.shape[1])
    margin = np.full((height, width, 3), GREY, np.uint8)
    if exemplar is not None:
        scale = FILL * min(height / exemplar.shape[0], width / exemplar.shape[1])
        pasted = mmcv.imrescale(exemplar, scale, interpolation='area')
        top, left = (height - pasted.shape[0]) // 2, (width - pasted.shape[1]) // 2
        margin[top : top + pasted.shape[0], left : left + pasted.shape[1]] = pasted
    return np.hstack([photo, margin])


def in_margin(found: InstanceData, width: int) -> Tensor:
    """Tell for each box whether its centre lies beyond a photo of this width."""
    return found.bboxes[:, ::2].mean(1) >= width


def outside_margin(found: InstanceData, width: int) -> InstanceData:
    """Drop the boxes in the margin, and cut the rest at the photo's edge."""
    found = found[~in_margin(found, width)]
    found.bboxes[:, ::2] = found.bboxes[:, ::2].clamp(max=width)
    return found


class MarginInferencer(OVInferencer):
    """The model on a wider input, so that the photo keeps its resolution beside the margin."""

    exemplars: Mapping[str, np.ndarray] = {}  # a class that has none gets an empty margin

    def __init__(self) -> None:
        super().__init__(MODEL, sinks=0)
        [resize] = (step for step in self.pipeline.transforms if isinstance(step, Resize))
        resize.scale = round((1 + MARGIN) * resize.scale[0]), resize.scale[1]

    def compare_sinks(
        self,
        image: np.ndarray,
        names: tuple[str, ...],
        variants: Sequence[dict | None],
        per_class: bool = False,
    ) -> list[DetDataSample]:
        """Answer each name on its own canvas, without sinks. Empty margins share a pass."""
        parts, first = [], 0
        for shown, group in groupby(names, lambda name: name if name in self.exemplars else ''):
            canvas, asked = add_margin(image, self.exemplars.get(shown)), tuple(group)
            [sample] = super().compare_sinks(canvas, asked, [None], per_class=True)
            parts.append(outside_margin(sample.pred_instances, image.shape[1]))
            parts[-1].labels = parts[-1].labels + first
            first += len(asked)
        return [DetDataSample(pred_instances=InstanceData.cat(parts))]


def choose_exemplars(wide: MarginInferencer, train: ProbeSet) -> dict[str, np.ndarray]:
    """Keep the candidate that the model finds best, beside a training photo without the class."""
    chosen: dict[str, np.ndarray] = {}
    best: dict[str, float] = {}
    truth = GroundTruth(train.dataset)
    ids = {name: category_id for category_id, name in train.names.items()}
    for name, crops in candidate_exemplars(train).items():
        image_id = min(train.images, key=lambda i: (i, ids[name]) in truth.boxes_xywh)
        photo, scores = read_image(train.photo(image_id)), []
        for crop in crops:
            found = wide(add_margin(photo, crop), name, score_thr=0)[0].pred_instances
            scores.append(max(found.scores[in_margin(found, photo.shape[1])].tolist(), default=0))
        chosen[name], best[name] = crops[np.argmax(scores)], max(scores)
    print('Scores of the exemplars:', ', '.join(f'{name} {x:.2f}' for name, x in best.items()))
    return chosen


def draw_examples(plain: OVInferencer, wide: MarginInferencer, data: ProbeSet) -> bytes:
    """Figure 9: the first photos' first absent class, without and with its exemplar."""
    rows = []
    for probe in [probe for probe in data.probes if not all(probe.positive)][:PHOTOS_DRAWN]:
        name = data.text(probe)[probe.positive.index(False)]
        photo = read_image(data.photo(probe.image_id))
        sides = (plain, photo), (wide, add_margin(photo, wide.exemplars[name]))
        rows.append([draw_panel(x, model(x, name)[0].pred_instances) for model, x in sides])
    return to_jpeg(join_panels(['an absent class', 'with its exemplar in the margin'], rows))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, help='the folder for the results files')
    parser.add_argument('--train', required=True, help='annotations of other photos in --images')
    parser.add_argument('--remedies', nargs='+', choices=REMEDIES, default=REMEDIES)
    add_data_options(parser)
    args = parser.parse_args(argv)

    data = open_probe_set(probe_source(args))
    draw: dict = dict(max_images=IMAGES, positives_per_image=PROMPTS, negatives_per_image=PROMPTS)
    train = open_probe_set(ProbeSource(args.train, args.images, **draw))
    if {*map(train.photo, train.images)} & {data.photo(probe.image_id) for probe in data.probes}:
        parser.error('--train has photos of --ann, which must play no part in the choice')
    plain, journals = OVInferencer(MODEL, sinks=0), args.out / 'remedies'

    def measure(name: str, inferencer: OVInferencer, remedy: Any) -> None:
        answers = answer_all(inferencer, data, journals / f'{name}.journal', remedy)
        write_results(args.out / f'{name}.json', answers)

    if 'heads' in args.remedies:
        heads = choose_heads(plain, train, journals)
        print('Disabled (layer, head):', *heads)
        with disabled_heads(plain.model, heads):
            measure('heads', plain, heads)
    if 'margin' in args.remedies:
        measure('margin', MarginInferencer(), MARGIN)
    if 'exemplar' in args.remedies:
        wide = MarginInferencer()
        wide.exemplars = choose_exemplars(wide, train)
        if lacking := sorted(set(data.names.values()) - wide.exemplars.keys()):
            parser.error(f'--train has no object of {lacking}')
        with atomic_write(args.out / 'exemplar.jpg') as file:
            file.write(draw_examples(plain, wide, data))
        crops = b''.join(crop.tobytes() for crop in wide.exemplars.values())
        measure('exemplar', wide, [MARGIN, hash_bytes(crops)])


if __name__ == '__main__':
    main()
