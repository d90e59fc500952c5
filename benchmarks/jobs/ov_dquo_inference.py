"""OV-DQUO RN50 on one photo, with 1,000 queries and OV-COCO's 65 names, against the authors' code.

Our time depends on how the match probabilities are spread, and seeded weights make them all alike.
So both sides pass their match logits through one rising map, which gives them a spread: that of the
trained ov-dquo-mini on the first 8 photos, or the worst case, in which every box must be named.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import _ov_dquo

PHOTOS = 8
KNOTS = np.linspace(0, 1, 101)  # quantiles
SCORE_TOLERANCE, BOX_TOLERANCE = 1e-4, 0.05  # the latter in pixels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _ov_dquo.add_arguments(parser)
    parser.add_argument('--size', type=_ov_dquo.image_size, default='800x1067', metavar='HxW')
    parser.add_argument('--spread', choices=('trained', 'worst'), default='trained')


def prepare(args: argparse.Namespace, folder: Path) -> None:
    import torch

    inputs = _ov_dquo.shared_inputs(args, folder, [args.size])
    names = inputs['base'] + inputs['novel']
    quantiles = _trained_quantiles(args, names) if args.spread == 'trained' else 0.01 * KNOTS
    torch.save(dict(inputs, names=names, quantiles=quantiles.tolist()), folder / 'inputs.pt')


def _trained_quantiles(args: argparse.Namespace, names: list[str]) -> np.ndarray:
    """The quantiles of the mini model's match logits within a photo, averaged over photos."""
    from mmdet_ovext import OVInferencer

    inferencer, found = OVInferencer('ov-dquo-mini', device='cpu'), []
    inferencer.model.test_cfg.mirror = False
    inferencer.model.bbox_head.cls_branches[0].register_forward_hook(
        lambda module, inputs, logits: found.append(np.quantile(logits[-1], KNOTS))
    )
    inferencer(_ov_dquo.find_photos(args, PHOTOS), names)
    return np.mean(found, axis=0)


def _impose(layer: Any, quantiles: list[float]) -> None:
    """Give a match layer's logits, (..., Q, 1), these quantiles, and keep their order."""

    def remap(logits: np.ndarray) -> np.ndarray:
        return np.interp(logits, np.quantile(logits, KNOTS), quantiles)

    def hook(module: Any, inputs: Any, logits: Any) -> Any:
        return logits.new_tensor(np.apply_along_axis(remap, -2, logits.numpy()))

    layer.register_forward_hook(hook)


def ours(args: argparse.Namespace, folder: Path) -> Callable[[], dict]:
    import torch

    inputs = torch.load(folder / 'inputs.pt', weights_only=True)
    model = _ov_dquo.our_model(folder).eval()
    model.backbone.text(inputs['names'])
    _impose(model.bbox_head.cls_branches[0], inputs['quantiles'])

    @torch.no_grad()
    def run() -> dict:
        [sample] = model.predict(*_ov_dquo.our_batch(inputs['images'], inputs['names']))
        found = sample.pred_instances
        return dict(boxes=found.bboxes, scores=found.scores, labels=found.labels)

    return run


def authors(args: argparse.Namespace, folder: Path) -> Callable[[], dict]:
    """Their evaluation also computes every loss, which is left out here."""
    import torch

    inputs = torch.load(folder / 'inputs.pt', weights_only=True)
    theirs = _ov_dquo.their_model(args, folder)
    model = theirs.model.eval()
    model.classifier(inputs['names'])
    _impose(model.class_embed[0], inputs['quantiles'])

    @torch.no_grad()
    def run() -> dict:
        outputs = model(inputs['images'], inputs['names'])
        return theirs.postprocess(outputs, torch.tensor([args.size]))[0]

    return run


PEERS = dict(authors=authors)


def check(ours: dict, theirs: dict) -> str:
    """Pair each detection with the nearest of its class, since near ties may come in any order."""
    assert len(ours['scores']) == len(theirs['scores']) > 0, 'in the number of detections'
    distances = np.abs(ours['boxes'][:, None] - theirs['boxes']).max(axis=-1)
    distances[ours['labels'][:, None] != theirs['labels']] = np.inf
    box = distances.min(axis=1).max()
    score = np.abs(ours['scores'] - theirs['scores'][distances.argmin(axis=1)]).max()
    words = f'{len(distances)} detections, scores within {score:.0e}, boxes within {box:.0e} pixels'
    assert score < SCORE_TOLERANCE and box < BOX_TOLERANCE, words
    return words
