"""The files of OV-DQUO's release, turned into a folder of our weights and configs."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner.checkpoint import CheckpointLoader
from torch import Tensor

from ..checkpoints.clip_file import read_clip
from ..checkpoints.loading import describe_keys, fit_state_dict, state_dict_of
from ..checkpoints.ov_dquo_release import Converted, from_release
from ..checkpoints.safetensors_file import write_tensors
from ..checkpoints.text_table import read_text_table
from ..formats import FilePath
from ..paths import config_path
from .model_index import read_config


class Release(NamedTuple):
    """One of the four released models."""

    config: str  # ours, under configs/ov_dquo
    clip: str  # open_clip's name for the architecture
    novel_boost: int


RELEASES = {  # by the width of CLIP's embeddings
    1024: Release('ov-dquo_clip-r50_8xb4-30e_ov-coco.py', 'RN50-quickgelu', 3),
    640: Release('ov-dquo_clip-r50x4_8xb3-30e_ov-coco.py', 'RN50x4-quickgelu', 3),
    512: Release('ov-dquo_eva02-b16_8xb4-35e_ov-lvis.py', 'EVA02-B-16', 8),
    768: Release('ov-dquo_eva02-l14_8xb4-35e_ov-lvis.py', 'EVA02-L-14-336', 8),
}
WEIGHTS = ('ema_model', 'model')  # a checkpoint's entries, in order of preference
WILDCARD = 'object'
MAX_TOKENS = 15  # the release's text_len
TEXT_PROJECTION = 'text_projection.layers.0.weight'

BENCHMARK = """\
# The settings of OV-DQUO's release, less its novel-class boost. From ovext convert, format 1.
_base_ = [{base}]

folder = "{{{{ fileDirname }}}}"
load_from = folder + '/detector.safetensors'
model = dict(
    backbone=dict(
        pretrained=folder + '/clip.safetensors',
        pin_clip=True,
        {backbone},
    ),
    roqis=None,
    sort_queries=True,
    bbox_head=dict(score_from='fine', none_rank=None),
    test_cfg=dict(clip_boxes=False),
)
"""
NOVEL_BOOST = """\
# As the release evaluates: the detector is told which classes are novel.
_base_ = 'benchmark.py'

default_hooks = dict(novel_boost=dict(type='NovelBoostHook', factor={factor}))
"""
DETECT = """\
# For classes of your own: they compete with "none of the above", and boxes stay in the photo.
_base_ = 'benchmark.py'

model = dict({backbone}bbox_head=dict(none_rank=5), test_cfg=dict(clip_boxes=True))
"""


def convert_release(
    checkpoint: FilePath | None,
    out: FilePath,
    *,
    text_table: FilePath | None = None,
    wildcard: FilePath | None = None,
    text_tower: FilePath | None = None,
    config: FilePath | None = None,
) -> list[Path]:
    """Convert a detector of the release, its text table, or both. An error leaves no file.

    Args:
        checkpoint: A detector. Its averaged weights are taken if it has them.
        out: A folder that does not exist yet, or is empty.
        text_table: The class embeddings that go with a ViT model.
        wildcard: The embedding of its wildcard, which only training needs.
        text_tower: A file with EVA02-CLIP's text tower, for the names that the table lacks.
        config: Our config of the model, if it is not one of the four released ones.

    Returns:
        The files written.

    Raises:
        FileNotFoundError: If an input does not exist.
        ValueError: If the inputs do not fit one another or the model.
    """
    if checkpoint is None and (text_table is None or text_tower or config):
        raise ValueError('give a checkpoint; only a text table and its wildcard convert alone')
    if wildcard and not text_table:
        raise ValueError('--wildcard joins a text table: give --text-table too')
    with _new_folder(Path(out)) as folder:
        if text_table:
            write_tensors(folder / 'text.safetensors', _joined_table(text_table, wildcard))
        if checkpoint is not None:
            _convert_detector(str(checkpoint), folder, text_table, text_tower, config)
    return sorted(Path(out).iterdir())


@contextmanager
def _new_folder(out: Path) -> Iterator[Path]:
    """Yield a temporary folder whose files move to ``out`` once the block has succeeded."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f'{out} exists already: give a new or empty folder')
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix='.partial-', dir=out.resolve()) as folder:
        yield Path(folder)
        for file in list(Path(folder).iterdir()):
            file.replace(out / file.name)


def _joined_table(text_table: FilePath, wildcard: FilePath | None) -> dict[str, Tensor]:
    table = read_text_table(Path(text_table))
    if wildcard:
        entries = read_text_table(Path(wildcard), width=len(next(iter(table.values()))))
        if len(entries) != 1:
            raise ValueError(f'{wildcard} is no wildcard: it has {len(entries)} entries, not one')
        (table[WILDCARD],) = entries.values()
    return table


def _convert_detector(
    checkpoint: str,
    folder: Path,
    text_table: FilePath | None,
    text_tower: FilePath | None,
    config: FilePath | None,
) -> None:
    (detector, clip), args = _read_release(checkpoint)
    is_resnet = 'backbone.region_prompt' in detector
    if is_resnet and (text_table or text_tower):
        raise ValueError(f'{checkpoint} is a ResNet model, which holds its own text tower')
    if not (is_resnet or text_table or text_tower):
        raise ValueError(f'{checkpoint} holds no text: give --text-table, --text-tower or both')
    width = detector[TEXT_PROJECTION].size(-1)
    if text_table:
        read_text_table(Path(text_table), width)
    if text_tower:
        clip.update(_text_tower(text_tower))

    release, chosen = RELEASES.get(width), bool(config)
    if config:
        read_config(Path(config))  # for its errors
        base, backbone = repr(str(Path(config).resolve())), []
    elif release:
        name = f'ov_dquo/{release.config}'
        config, base = config_path(name), f"__import__('mmdet_ovext').config_path({name!r})"
        backbone = [f'model_name={release.clip!r}']
    else:
        raise ValueError(f'{checkpoint} is none of the four released models: give --config')
    if is_resnet:
        tokens = int(getattr(args, 'text_len', MAX_TOKENS))
        backbone += ["templates='imagenet'", f'max_tokens={tokens}', 'region_prompt=None']
    else:
        table = "folder + '/text.safetensors'" if text_table else 'None'
        backbone += [f'text_table={table}']
    configs = {
        'benchmark.py': BENCHMARK.format(base=base, backbone=',\n        '.join(backbone)),
        'detect.py': DETECT.format(backbone='backbone=dict(max_tokens=None), ' * is_resnet),
    }
    if release:
        configs['benchmark_novel-boost.py'] = NOVEL_BOOST.format(factor=release.novel_boost)
    for name, text in configs.items():
        (folder / name).write_text(text, encoding='utf-8')
    write_tensors(folder / 'clip.safetensors', _own_copies(clip))

    try:
        settings = Config.fromfile(folder / 'benchmark.py').model
        with DefaultScope.overwrite_default_scope('mmdet'):
            model = MODELS.build(settings)
        detector['backbone.pinned_clip'] = model.backbone.pinned_clip
        fit_state_dict(model, detector, 'it')
    except (ValueError, KeyError, TypeError) as error:
        cause = str(error).replace(str(folder / 'clip.safetensors'), 'its CLIP')
        raise ValueError(f'{checkpoint} is not the model of {config}: {cause}') from error
    _check_vit_settings(args, settings.backbone, checkpoint, chosen=chosen)
    write_tensors(folder / 'detector.safetensors', _own_copies(detector))


def _read_release(path: str) -> tuple[Converted, Any]:
    """Return the weights in our names, and the options of the run if it saved them."""
    stored = CheckpointLoader.load_checkpoint(path, 'cpu')
    if not any(entry in stored for entry in WEIGHTS):
        raise ValueError(f"{path} is no detector of OV-DQUO's release: it has no 'model' entry")
    state = state_dict_of(stored, path, under=WEIGHTS)
    try:
        if broken := [key for key, value in state.items() if not value.isfinite().all()]:
            raise ValueError(describe_keys('not finite', broken))
        converted = from_release(state)
        if TEXT_PROJECTION not in converted.detector:
            raise ValueError(describe_keys('missing', [TEXT_PROJECTION]))
    except ValueError as error:
        raise ValueError(f"{path} is no detector of OV-DQUO's release: {error}") from None
    return converted, stored.get('args')


def _text_tower(path: FilePath) -> dict[str, Tensor]:
    tower = {key: value for key, value in read_clip(Path(path)).items() if key.startswith('text.')}
    if not tower:
        raise ValueError(f"{path} holds no text tower of EVA02-CLIP: no key starts with 'text.'")
    return tower


def _own_copies(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: value.detach().clone() for key, value in state.items()}


def _check_vit_settings(args: Any, backbone: Any, checkpoint: str, *, chosen: bool) -> None:
    """Compare the options that no weight's shape reveals. A ``chosen`` config may overrule them."""
    if 'image_size' not in backbone:
        return
    ours = dict(
        resolution=[backbone.image_size] * 2, backbone_out_indice=list(backbone.out_indices)
    )
    for name, value in ours.items():
        if (theirs := list(getattr(args, name, value))) != value:
            fault = f'{checkpoint} was trained with {name}={theirs}, and benchmark.py has {value}'
            if not chosen:
                raise ValueError(f'{fault}: give a config with the settings to use as --config')
            warnings.warn(fault, stacklevel=1)
