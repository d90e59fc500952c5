"""A training step of OV-DQUO RN50 against the authors' code.

It is the forward and backward pass, gradient clipping, AdamW and the moving average, in fp32. Each
photo has 7 seeded base boxes and 3 unknown ones.
"""

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import _ov_dquo

KNOWN, UNKNOWN = 7, 3
TOLERANCE = 1e-3  # relative; one proposal that rounding swaps for another moves a loss this much
# Our name and theirs. The denoising losses are left out, as each side draws its own noise.
LOSSES = dict(loss_cls='loss_ce', loss_bbox='loss_bbox', loss_iou='loss_giou')
LOSSES |= {f'enc_{mine}': f'{theirs}_interm' for mine, theirs in LOSSES.items()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _ov_dquo.add_arguments(parser)
    parser.add_argument(
        '--sizes',
        type=_ov_dquo.image_size,
        nargs='+',
        default=[(800, 1067)],
        metavar='HxW',
        help='one for each photo of the batch (default: 800x1067)',
    )


def prepare(args: argparse.Namespace, folder: Path) -> None:
    import torch

    inputs = _ov_dquo.shared_inputs(args, folder, args.sizes)
    count, targets = KNOWN + UNKNOWN, []
    unknown = torch.arange(count) >= KNOWN
    for _ in args.sizes:
        centres, sides = 0.2 + 0.6 * torch.rand(count, 2), 0.05 + 0.15 * torch.rand(count, 2)
        labels = torch.randint(len(inputs['base']), (count,)).masked_fill(unknown, -1)
        weights = torch.rand(count).masked_fill(~unknown, 1)
        boxes = torch.cat([centres, sides], dim=1)
        targets.append(dict(boxes=boxes, labels=labels, weight=weights, pseudo_mask=unknown.long()))
    torch.save(dict(inputs, targets=targets), folder / 'inputs.pt')


def ours(args: argparse.Namespace, folder: Path) -> Callable[[], dict]:
    model = _ov_dquo.our_model(folder).train()
    import torch
    from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
    from mmengine.optim import build_optim_wrapper
    from mmengine.structures import InstanceData

    from mmdet_ovext.models.ema import ScaledEMA

    inputs = torch.load(folder / 'inputs.pt', weights_only=True)
    model.backbone.text([*inputs['base'], model.wildcard])
    optimizer = build_optim_wrapper(model, _ov_dquo.our_config().optim_wrapper)
    average = ScaledEMA(model)

    def run() -> dict:
        images, samples = _ov_dquo.our_batch(inputs['images'], inputs['base'])
        for sample, target in zip(samples, inputs['targets'], strict=True):
            sample.gt_instances = InstanceData(
                bboxes=bbox_cxcywh_to_xyxy(target['boxes'])
                * torch.tensor(sample.img_shape[::-1] * 2),
                labels=target['labels'],
                weights=target['weight'],
            )
        losses = model.loss(images, samples)
        optimizer.update_params(model.parse_losses(losses)[0])
        average.update_parameters(model)
        return {name: losses[name].item() for name in LOSSES}

    return run


def authors(args: argparse.Namespace, folder: Path) -> Callable[[], dict]:
    import torch

    inputs = torch.load(folder / 'inputs.pt', weights_only=True)
    theirs = _ov_dquo.their_model(args, folder)
    model, criterion, settings = theirs.model.train(), theirs.criterion.train(), theirs.settings
    model.classifier([*inputs['base'], settings.wildcard])
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, settings.lr, weight_decay=settings.weight_decay)
    average = importlib.import_module('util.utils').ModelEma(model, settings.ema_decay)

    def run() -> dict:
        targets = [{key: x.clone() for key, x in target.items()} for target in inputs['targets']]
        outputs = model(inputs['images'], list(inputs['base']), targets)
        for target in targets:
            target.update(ori_labels=target['labels'], labels=torch.zeros_like(target['labels']))
        raw = criterion(outputs, targets)
        losses = {key: raw[key] * w for key, w in criterion.weight_dict.items() if key in raw}
        optimizer.zero_grad()
        total: Any = sum(losses.values())
        total.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_max_norm)
        optimizer.step()
        average.update(model)
        return {mine: losses[name].item() for mine, name in LOSSES.items()}

    return run


PEERS = dict(authors=authors)


def check(ours: dict, theirs: dict) -> str:
    for name in LOSSES:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=TOLERANCE, err_msg=name)
    worst = max(abs(ours[name] - theirs[name]) / max(theirs[name], 1) for name in LOSSES)
    return f"the first step's matching losses agree to {worst:.0e}"
