"""GLIP-T with 24 sinks and seeded weights, one class in each prompt.

Both sides start from the same normalised pixels. The peer gets its sinks by the paper's recipe.
"""

import runpy
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import _probing
from ._probing import BERT, FIXTURES, NAMES, SINKS, make_sample, peer_calls, plant_sinks

MMDET_CONFIG = 'mmdet::glip/glip_atss_swin-t_fpn_dyhead_pretrain_obj365-goldg-cc3m-sub.py'

add_arguments, peer_share = _probing.add_arguments, _probing.peer_share


def prepare(args: Namespace, folder: Path) -> None:
    from mmengine.registry import init_default_scope
    from safetensors.torch import save_file

    from mmdet_ovext.apis.model_index import resolve_model
    from mmdet_ovext.models.grounding import SinkGLIP

    _probing.save_pixels(args, folder)
    init_default_scope('mmdet')
    config = resolve_model('glip-t').config.model
    model = SinkGLIP(**{key: value for key, value in config.items() if key != 'type'})
    runpy.run_path(str(FIXTURES / 'conftest.py'))['seed_weights'](model)
    runpy.run_path(str(FIXTURES / 'test_glip.py'))['spread_outputs'](model)
    save_file(model.state_dict(), folder / 'mmdet.safetensors')


def ours(args: Namespace, folder: Path) -> Callable[[], dict]:
    from mmdet_ovext import OVInferencer

    weights = folder / 'mmdet.safetensors'
    inferencer = OVInferencer('glip-t', weights, args.device, args.precision, sink_discard='pair')
    pixels, sinks = _padded_pixels(args, folder), inferencer.settings['sinks']

    def run() -> dict:
        sample = make_sample(args, text=tuple(NAMES[: args.prompts]), per_class=True, sinks=sinks)
        with inferencer.running():
            found = inferencer.model.predict(pixels, [sample])[0].pred_instances
        exact = args.precision == 'fp32'
        return dict(scores=found.scores, boxes=found.bboxes, labels=found.labels, exact=exact)

    return run


def mmdet(args: Namespace, folder: Path) -> Callable[[], dict]:
    """Needs compiled mmcv and transformers 4, since nothing here repairs the stack."""
    import torch
    from mmdet.registry import MODELS
    from mmengine.hub import get_config
    from mmengine.registry import init_default_scope
    from safetensors.torch import load_file

    init_default_scope('mmdet')
    config = get_config(MMDET_CONFIG).model
    config.language_model.name = config.bbox_head.lang_model_name = BERT
    config.test_cfg.update(max_per_img=300, chunked_size=1 + SINKS if args.together else -1)
    model = MODELS.build(config).eval()
    model.load_state_dict(load_file(folder / 'mmdet.safetensors'))
    language, head = model.language_model, model.bbox_head
    sinks = plant_sinks(language.language_backbone.body.model, language.tokenizer)
    model.to(args.device)
    pixels, select = _padded_pixels(args, folder), head.predict_by_feat
    # Only the name is ranked, as under our 'pair' rule: seeded sinks would take every place.
    head.predict_by_feat = lambda *outputs, **options: select(
        *outputs, **dict(options, batch_token_positive_maps=[{1: [1]}])
    )

    @torch.no_grad()
    def run() -> dict:
        answers, first = [], 0
        for names in peer_calls(args):
            text = tuple(label for name in names for label in (name, *sinks))
            found = model.predict(pixels, [make_sample(args, text=text)])[0].pred_instances
            answers.append((found.scores, found.bboxes, first + found.labels // (1 + SINKS)))
            first += len(names)
        scores, boxes, labels = map(torch.cat, zip(*answers, strict=True))
        return dict(scores=scores, boxes=boxes, labels=labels)

    return run


PEERS = dict(mmdet=mmdet)


def check(ours: dict, theirs: dict) -> str:
    """Each of the peer's boxes must be one of ours, unless rounding has changed a choice of NMS."""
    distances = np.abs(theirs['boxes'][:, None] - ours['boxes']).max(2)
    close = (distances < (0.05 if ours['exact'] else 5)) & (
        theirs['labels'][:, None] == ours['labels']
    )
    errors = np.where(close, np.abs(theirs['scores'][:, None] - ours['scores']), np.inf).min(1)
    matched = close.any(1)
    error = errors[matched].max(initial=0)
    words = f'scores differ by at most {error:.1e}, {matched.mean():.1%} of boxes match'
    most_error, least_matched = (1e-4, 0.99) if ours['exact'] else (0.1, 0.25)
    assert error < most_error and matched.mean() >= least_matched, words
    return words


def _padded_pixels(args: Namespace, folder: Path) -> Any:
    import torch.nn.functional as F

    height, width = args.size
    return F.pad(_probing.load_pixels(args, folder), (0, -width % 32, 0, -height % 32))
