"""Deformable attention alone, against mmcv's fallback, which is built on ``grid_sample``."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

MINI = [(20, 20), (10, 10)]  # 320 x 320 pixels
GROUNDING_DINO = [(100, 167), (50, 84), (25, 42), (13, 21)]  # 800 x 1333 pixels
HEADS, POINTS = 8, 4
CASES = {  # batch, queries (None: one per token), width, levels
    'encoder': (1, None, 256, GROUNDING_DINO),
    'decoder': (1, 900, 256, GROUNDING_DINO),
    'mini-encoder': (8, None, 128, MINI),
    'mini-decoder': (8, 300, 128, MINI),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('--case', choices=CASES, default='encoder')
    parser.add_argument('--backward', action='store_true', help='time the gradient too')
    parser.add_argument('--device', default='cpu')


def ours(args: Namespace, folder: Path) -> Callable[[], dict]:
    from mmdet_ovext.ops import deformable_attention

    return _runner(deformable_attention, args)


def fallback(args: Namespace, folder: Path) -> Callable[[], dict]:
    import mmdet_ovext  # noqa: F401  (mmcv.ops does not import on every stack without it)

    # isort: split
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return _runner(multi_scale_deformable_attn_pytorch, args)


PEERS = dict(grid_sample=fallback)


def check(ours: dict, theirs: dict) -> str:
    for name, expected in theirs.items():
        differing = 1 - (np.abs(ours[name] - expected) <= 1e-4 * np.abs(expected).max()).mean()
        # The slope in a location jumps at each pixel, and rounding decides the side for a few.
        assert differing <= (1e-4 if name == 'locations' else 0), f'{differing:.2%} of {name}'
    return 'results agree to 1e-4 of the largest'


def _runner(op: Callable, args: Namespace) -> Callable[[], dict]:
    """Scatter points a few pixels around each token, or around random places, as a model does."""
    import torch

    batch, queries, width, levels = CASES[args.case]
    random = np.random.default_rng(0)
    axes = [[(np.arange(n) + 0.5) / n for n in level] for level in levels]
    tokens = np.concatenate([np.stack(np.meshgrid(x, y), -1).reshape(-1, 2) for y, x in axes])
    references = tokens if queries is None else random.random((queries, 2))
    samples = (batch, len(references), HEADS, len(levels), POINTS)
    offsets = 2 * random.standard_normal((*samples, 2)) / np.array(levels)[:, None, ::-1]
    arrays = dict(
        value=random.standard_normal((batch, len(tokens), HEADS, width // HEADS)),
        locations=references[:, None, None, None] + offsets,
        weights=random.random(samples) * 2 / (len(levels) * POINTS),
    )
    value, locations, weights = leaves = [
        torch.tensor(x, dtype=torch.float32, device=args.device, requires_grad=args.backward)
        for x in arrays.values()
    ]
    names, shapes = ['output', *arrays], torch.tensor(levels)

    def run() -> dict:
        output = op(value, shapes, locations, weights)
        grads = torch.autograd.grad(output, leaves, output.detach()) if args.backward else ()
        return dict(zip(names, [output.detach(), *grads], strict=False))

    return run
