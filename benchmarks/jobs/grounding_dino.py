"""MM-Grounding-DINO-T or LLMDet-T with 24 sinks and seeded weights, one class in each prompt.

Every side starts from the same normalised pixels. The peers get their sinks by the paper's recipe.
"""

import re
import runpy
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import _probing
from ._probing import (
    BERT,
    FIXTURES,
    NAMES,
    SINKS,
    load_pixels,
    make_sample,
    peer_calls,
    plant_sinks,
)

MMDET_CONFIG = 'mmdet::mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365.py'


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('--model', choices=('mm-gdino-t', 'llmdet-t'), default='mm-gdino-t')
    _probing.add_arguments(parser)


peer_share = _probing.peer_share


def prepare(args: Namespace, folder: Path) -> None:
    import transformers
    from safetensors.torch import save_file

    from mmdet_ovext import OVInferencer

    _probing.save_pixels(args, folder)
    config = transformers.MMGroundingDinoConfig(
        decoder_bbox_embed_share=False, decoder_cls_embed_share=False
    )
    model = transformers.MMGroundingDinoForObjectDetection(config)
    runpy.run_path(str(FIXTURES / 'conftest.py'))['seed_weights'](model)
    # A query's embedding goes by its proposal's rank, and rounding can swap two of 900 ranks.
    queries = model.model.query_position_embeddings.weight.data
    queries[1:] = queries[0]
    # Near the border the peers differ: mmdet clamps a box 1e-3 from it, and transformers 1e-5.
    # So boxes move in small steps, and the blanked tokens at the edge must not be proposed: with
    # this seed they are, unless the others' products with the text change sign.
    for key, parameter in model.named_parameters():
        if re.search(r'bbox_embed\..*layers\.2\.', key):
            parameter.data *= 0.1
    model.model.enc_output.bias.data.zero_()
    model.model.enc_output.weight.data.neg_()
    model.save_pretrained(folder)
    converted = OVInferencer(args.model, folder, 'cpu').model.state_dict()
    save_file({key: x.contiguous() for key, x in converted.items()}, folder / 'mmdet.safetensors')


def ours(args: Namespace, folder: Path) -> Callable[[], dict]:
    import torch

    from mmdet_ovext import OVInferencer

    weights = folder / 'mmdet.safetensors'
    inferencer = OVInferencer(args.model, weights, args.device, args.precision, sink_discard='pair')
    pixels, sinks = load_pixels(args, folder), inferencer.settings['sinks']

    def run() -> dict:
        sample = make_sample(args, text=tuple(NAMES[: args.prompts]), per_class=True, sinks=sinks)
        with inferencer.running():
            found = inferencer.model.predict(pixels, [sample])[0].pred_instances
        boxes = found.bboxes / found.bboxes.new_tensor([*args.size[::-1]] * 2)
        exact = torch.tensor(args.precision == 'fp32')
        return dict(scores=found.scores, boxes=boxes, labels=found.labels, exact=exact)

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
    config.language_model.name, config.encoder.num_cp = BERT, 0
    config.test_cfg.chunked_size = 1 + SINKS if args.together else -1
    model = MODELS.build(config).eval()
    model.load_state_dict(load_file(folder / 'mmdet.safetensors'))
    language = model.language_model
    bert = language.language_backbone.body.model
    sinks = plant_sinks(bert, language.tokenizer, brackets=args.model == 'llmdet-t')
    model.to(args.device)
    pixels, outputs = load_pixels(args, folder), []
    model.bbox_head.register_forward_hook(lambda _, __, out: outputs.append([x[-1] for x in out]))

    @torch.no_grad()
    def run() -> dict:
        outputs.clear()
        for names in peer_calls(args):
            text = tuple(label for name in names for label in (name, *sinks))
            model.predict(pixels, [make_sample(args, text=text, custom_entities=True)])
        return _queries(outputs)

    return run


def transformers(args: Namespace, folder: Path) -> Callable[[], dict]:
    import torch
    from transformers import AutoTokenizer, MMGroundingDinoForObjectDetection

    model = MMGroundingDinoForObjectDetection.from_pretrained(folder).eval()
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    sinks = plant_sinks(model.model.text_backbone, tokenizer, brackets=args.model == 'llmdet-t')
    model.to(args.device)
    pixels = load_pixels(args, folder)

    @torch.no_grad()
    def run() -> dict:
        outputs = []
        for names in peer_calls(args):
            captions = ['. '.join([name, *sinks, '']) for name in names]
            text = tokenizer(captions, return_tensors='pt').to(args.device)
            output = model(pixel_values=pixels.expand(len(names), -1, -1, -1), **text)
            outputs.append([output.logits, output.pred_boxes])
        return _queries(outputs)

    return run


PEERS = dict(transformers=transformers, mmdet=mmdet)


def check(ours: dict, theirs: dict) -> str:
    """Our detections must be the best of the peer's queries."""
    score_error, matched = 0.0, []
    for label, (scores, boxes) in enumerate(zip(theirs['scores'], theirs['boxes'], strict=True)):
        mine = ours['labels'] == label
        best = np.sort(scores)[::-1][: mine.sum()]
        score_error = max(score_error, np.abs(ours['scores'][mine] - best).max())
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        distances = np.abs(ours['boxes'][mine, None] - corners.clip(0, 1)).max(2)
        matched += list(distances.min(1) < 1e-3)
    words = f'scores differ by at most {score_error:.1e}, {np.mean(matched):.1%} of boxes match'
    if ours['exact']:
        assert score_error < 1e-3 and np.mean(matched) > 0.99, words
    else:  # bf16 picks other proposals
        assert score_error < 0.1, words
    return words


def _queries(outputs: list[list[Any]]) -> dict:
    """Join (prompts, Q, ...) logits and cxcywh boxes. Each name is the one token after [CLS]."""
    import torch

    logits, boxes = map(torch.cat, zip(*outputs, strict=True))
    return dict(scores=logits[..., 1].sigmoid(), boxes=boxes)
