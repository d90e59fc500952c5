"""Time our deformable attention against mmcv's PyTorch fallback, in turns, on the CPU."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from mmdet_ovext.ops import deformable_attention

# isort: split
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

MINI = [(20, 20), (10, 10)]  # 320 x 320 pixels
GROUNDING_DINO = [(100, 167), (50, 84), (25, 42), (13, 21)]  # 800 x 1333 pixels
HEADS, POINTS = 8, 4
CASES = {  # batch, queries (None: one per token), width, levels
    'mini encoder': (8, None, 128, MINI),
    'mini decoder': (8, 300, 128, MINI),
    'Grounding DINO encoder': (1, None, 256, GROUNDING_DINO),
    'Grounding DINO decoder': (1, 900, 256, GROUNDING_DINO),
}


def make_inputs(batch: int, queries: int | None, width: int, levels: list) -> list[Tensor]:
    """Scatter points a few pixels around each token, or around random places, as a model does."""
    shapes = torch.tensor(levels)
    axes = [[(torch.arange(n) + 0.5) / n for n in level] for level in levels]
    tokens = torch.cat([torch.cartesian_prod(y, x).flip(-1) for y, x in axes])  # (S, 2)
    references = tokens if queries is None else torch.rand(queries, 2)
    samples = (batch, len(references), HEADS, len(levels), POINTS)
    offsets = 2 * torch.randn(*samples, 2) / shapes.flip(-1)[:, None]
    value = torch.randn(batch, len(tokens), HEADS, width // HEADS)
    weights = torch.rand(samples) * 2 / (len(levels) * POINTS)
    return [value, shapes, references[:, None, None, None] + offsets, weights]


def run(op: Callable[..., Tensor], inputs: list[Tensor], backward: bool) -> list[Tensor]:
    value, shapes, locations, weights = inputs
    leaves = [tensor.detach().requires_grad_(backward) for tensor in (value, locations, weights)]
    output = op(leaves[0], shapes, *leaves[1:])
    grads = torch.autograd.grad(output, leaves, output.detach()) if backward else ()
    return [output.detach(), *grads]


def check_agreement(ours: list[Tensor], theirs: list[Tensor]) -> None:
    for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        differing = ((a - b).abs() > 1e-4 * b.abs().max()).double().mean()
        # The slope in a location jumps at each pixel, and rounding decides the side for a few.
        if differing > (1e-4 if index == 2 else 0) or not a.isfinite().all():
            raise SystemExit(f'result {index} differs from mmcv in {differing:.2%} of its entries')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--rounds', type=int, default=5, help='timings to take the median of')
    rounds = parser.parse_args().rounds
    ops = (deformable_attention, multi_scale_deformable_attn_pytorch)
    torch.manual_seed(0)
    print(f'torch {torch.__version__}, {torch.get_num_threads()} threads, median of {rounds}')
    print(f'{"case":24}{"pass":20}{"ours ms":>9}{"mmcv ms":>9}{"ratio":>7}')
    for name, case in CASES.items():
        inputs = make_inputs(*case)
        for label, backward in (('forward', False), ('forward + backward', True)):
            check_agreement(*(run(op, inputs, backward) for op in ops))  # also the warm-up
            times: tuple[list[float], ...] = ([], [])
            for _ in range(rounds):
                for op, taken in zip(ops, times, strict=True):
                    start = time.perf_counter()
                    run(op, inputs, backward)
                    taken.append(1000 * (time.perf_counter() - start))
            ours, theirs = map(statistics.median, times)
            print(f'{name:24}{label:20}{ours:9.1f}{theirs:9.1f}{theirs / ours:7.1f}')


if __name__ == '__main__':
    main()
