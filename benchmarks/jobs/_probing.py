"""What the jobs share that ask one photo for one class at a time, with sinks."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

BERT, SINKS = 'google-bert/bert-base-uncased', 24
NAMES = 'cat dog person car chair bottle bird boat horse bus train sheep cow'.split()  # noqa: SIM905
FIXTURES = Path(__file__).parents[2] / 'tests/models/grounding'


def add_arguments(parser: ArgumentParser) -> None:
    counts: dict = dict(type=int, choices=range(1, len(NAMES) + 1), metavar=f'1..{len(NAMES)}')
    parser.add_argument('--prompts', default=len(NAMES), **counts)
    parser.add_argument('--peer-prompts', default=1, help='how many of them a peer runs', **counts)
    parser.add_argument(
        '--together',
        action='store_true',
        help="give a peer its prompts in one call: as mmdet's chunks, or a batch in transformers",
    )
    parser.add_argument('--size', type=int, nargs=2, default=(800, 1205), metavar=('H', 'W'))
    parser.add_argument('--precision', choices=('fp32', 'bf16'), default='fp32', help='ours only')
    parser.add_argument('--device', default='cpu')


def peer_share(args: Namespace) -> float:
    return min(1, args.peer_prompts / args.prompts)


def peer_calls(args: Namespace) -> list[list[str]]:
    """Return the names that a peer is asked for in each call."""
    names = NAMES[: min(args.prompts, args.peer_prompts)]
    return [names] if args.together else [[name] for name in names]


def save_pixels(args: Namespace, folder: Path) -> None:
    import skimage.data
    from PIL import Image

    picture = Image.fromarray(skimage.data.chelsea()).resize(tuple(args.size[::-1]))
    photo = np.asarray(picture, np.float32)
    np.save(folder / 'pixels.npy', np.ascontiguousarray((photo / 64 - 2).transpose(2, 0, 1)[None]))


def load_pixels(args: Namespace, folder: Path) -> Any:
    import torch

    return torch.from_numpy(np.load(folder / 'pixels.npy')).to(args.device)


def make_sample(args: Namespace, **fields: Any) -> Any:
    from mmdet.structures import DetDataSample

    shapes = dict.fromkeys(('img_shape', 'ori_shape', 'batch_input_shape'), tuple(args.size))
    return DetDataSample(metainfo=dict(shapes, scale_factor=(1.0, 1.0), **fields))


def plant_sinks(bert: Any, tokenizer: Any, *, brackets: bool = False) -> list[str]:
    """Overwrite unused rows of the vocabulary, and return the sinks as class names."""
    unused = [f'[unused{index}]' for index in range(SINKS)]
    tokenizer.add_tokens(unused)
    table, rows = bert.get_input_embeddings().weight.data, tokenizer.convert_tokens_to_ids(unused)
    if not brackets:
        table[rows] = table.mean(0)
        return unused
    table[rows[:2]] = table[tokenizer.convert_tokens_to_ids(['(', ')'])]  # mmdet would delete them
    return [f'[ {unused[0]} {unused[1]} ]'] * SINKS
