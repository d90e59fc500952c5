"""Weights that transformers saved give transformers' own outputs, and the published scores."""

import copy
import json
import math
import os
import re
import shutil
import sys
import urllib.request
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock

import pytest
import skimage.data
import torch
import transformers
from mmdet.apis import DetInferencer
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope
from safetensors.torch import load_file, save_file
from torchvision.ops import box_convert

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.checkpoints import load_weights, read_state_dict
from mmdet_ovext.checkpoints.building import build_with_weights
from mmdet_ovext.paths import config_path

NAMES = ('cat', 'traffic light', 'sink')
TOKENS = ([1], [3, 4], [6])  # of each name in '[CLS] cat . traffic light . sink . [SEP]'
SWIN = 'model.backbone.conv_encoder.model.'


def build_theirs(model, bert):
    """Build in transformers the shrunken model that an mmdet config describes."""
    family = 'MMGroundingDino' if 'bias' in model.bbox_head.contrastive_cfg else 'GroundingDino'
    if not hasattr(transformers, f'{family}Config'):
        pytest.skip(f'transformers {transformers.__version__} has no {family}')
    swin = transformers.SwinConfig(
        embed_dim=model.backbone.embed_dims,
        depths=model.backbone.depths,
        num_heads=model.backbone.num_heads,
        window_size=model.backbone.window_size,
        out_indices=[stage + 1 for stage in model.backbone.out_indices],
    )
    shared = family == 'GroundingDino'  # as in the published files
    config = getattr(transformers, f'{family}Config')(
        backbone_config=swin,
        text_config=transformers.BertConfig.from_pretrained(bert).to_dict(),
        num_queries=model.num_queries,
        num_feature_levels=model.neck.num_outs,
        encoder_layers=model.encoder.num_layers,
        decoder_layers=model.decoder.num_layers,
        encoder_ffn_dim=model.encoder.layer_cfg.ffn_cfg.feedforward_channels,
        decoder_ffn_dim=model.decoder.layer_cfg.ffn_cfg.feedforward_channels,
        decoder_bbox_embed_share=shared,
        decoder_cls_embed_share=shared,
        disable_custom_kernels=True,
    )
    return getattr(transformers, f'{family}ForObjectDetection')(config)


def as_on_the_hub(state):
    """Give what any transformers has saved the keys that 4.55 writes.

    Version 5 adds an idle norm, leaves out Swin's index of relative positions, and saves the heads
    of the later decoder layers under the other of their two names.
    """
    hub = {}
    for key, value in state.items():
        if not key.startswith(f'{SWIN}swin.layernorm.'):
            hub[re.sub(r'^(?=\w+_embed\.[1-9])', 'model.decoder.', key)] = value
        if key.endswith('relative_position_bias_table'):
            span = math.isqrt(len(value))  # of the offsets along one side of a window
            cells = torch.cartesian_prod(*[torch.arange(span // 2 + 1)] * 2)
            offsets = cells[:, None] - cells + span // 2
            hub.setdefault(key.replace('bias_table', 'index'), offsets @ torch.tensor([span, 1]))
    return hub


@pytest.fixture(scope='module')
def saved(grounding, shrink, small_bert, tmp_path_factory):
    """By model name: our config, transformers' seeded model, and the folder that it saved."""

    @cache
    def saved(name):
        config = shrink(config_path(f'sinks/{name}_sinks_bgfp.py'))
        # transformers derives these widths from that of the other feed-forward layers.
        config.model.encoder.text_layer_cfg.ffn_cfg.feedforward_channels = 16
        config.model.encoder.fusion_layer_cfg.embed_dim = 16
        config.model.test_cfg.max_per_img = 20 * len(NAMES)
        config.test_dataloader.dataset.pipeline[1].scale = (128, 256)
        theirs = grounding.seed_weights(build_theirs(config.model, small_bert))
        for key, parameter in theirs.named_parameters():
            if name == 'gdino-t' and key.startswith('model.decoder.layer_norm.'):
                parameter.data /= 16  # or its unscaled logits would all be far from 0
        folder = tmp_path_factory.mktemp(name)
        theirs.save_pretrained(folder)
        config.dump(folder / 'config.py')
        return SimpleNamespace(config=config, theirs=theirs, folder=folder)

    return saved


def build_ours(config):
    init_default_scope('mmdet')
    return MODELS.build(copy.deepcopy(config.model)).eval()


def dots_after_names(theirs):
    """Have transformers number the tokens of each block in order, as the model was trained.

    Release 5.0 and many after it give the dot that closes a name position 0. Others are unchanged.
    """
    module = sys.modules[type(theirs).__module__]
    stock = module.generate_masks_with_special_tokens_and_transfer_map

    def masks_and_positions(*args, **kwargs):
        mask, _ = stock(*args, **kwargs)
        return mask, mask.tril(-1).sum(2)

    return mock.patch.object(module, stock.__name__, masks_and_positions)


@torch.no_grad()
def differences(grounding, ours, theirs):
    """Return the largest differences of one-token logits, of scores and of relative boxes."""
    photo = skimage.data.chelsea()
    batch = ours.data_preprocessor(grounding.make_batch([photo], [NAMES]))
    text = ours.language_model.tokenizer('cat. traffic light. sink.', return_tensors='pt')
    with dots_after_names(theirs):
        output = theirs(pixel_values=batch['inputs'], **text)
    [sample] = ours.predict(batch['inputs'], batch['data_samples'])
    boxes = box_convert(output.pred_boxes[0], 'cxcywh', 'xyxy').clamp(0, 1)
    logit, score, box = [], [], []
    for label, tokens in enumerate(TOKENS):
        found = sample.pred_instances[sample.pred_instances.labels == label]
        scores, query = output.logits[0, :, tokens].sigmoid().mean(1).sort(descending=True)
        score.append(found.scores - scores)
        box.append(found.bboxes / torch.tensor(photo.shape[1::-1] * 2) - boxes[query])
        if len(tokens) == 1:
            logit.append(found.scores.logit() - output.logits[0, query, tokens[0]])
    return [torch.cat(errors).abs().max().item() for errors in (logit, score, box)]


@pytest.mark.parametrize('name', ['gdino-t', 'mm-gdino-t', 'llmdet-l'])
def test_logits_and_boxes_equal_those_of_transformers(name, saved, grounding, tmp_path):
    model = saved(name)
    state = as_on_the_hub(load_file(model.folder / 'model.safetensors'))
    assert f'{SWIN}encoder.layers.1.blocks.1.attention.self.query.weight' in state
    save_file(state, tmp_path / 'model.safetensors')
    for location in (tmp_path, model.folder):  # the second as this transformers saves it
        ours = build_ours(model.config)
        load_weights(ours, location)
        assert max(differences(grounding, ours, model.theirs)) < 1e-4

    # The comparison can fail: this weight would load without complaint in transformers' order.
    theirs = state[f'{SWIN}encoder.layers.0.downsample.reduction.weight']
    ours.backbone.stages[0].downsample.reduction.weight.data = theirs
    assert min(differences(grounding, ours, model.theirs)) > 1e-2


def test_each_inferencer_converts_a_folder(saved, grounding, tmp_path):
    model = saved('gdino-t')
    ours = build_ours(model.config)
    load_weights(ours, model.folder)
    model.theirs.save_pretrained(tmp_path, max_shard_size='5MB')
    assert len(list(tmp_path.glob('*.safetensors'))) > 1
    config = str(model.folder / 'config.py')
    for inferencer in (OVInferencer, DetInferencer):
        loaded = inferencer(config, str(tmp_path), 'cpu').model
        assert max(differences(grounding, loaded, model.theirs)) < 1e-4


@pytest.mark.parametrize(
    ('weights', 'config', 'fault'),
    [
        ('gdino-t', 'mm-gdino-t', r'3 keys missing \(bbox_head.cls_branches.0.bias'),
        ('mm-gdino-t', 'gdino-t', r'3 keys unexpected \(bbox_head.cls_branches.\d.bias'),
        ('llmdet-l', 'mm-gdino-t', 'unexpected .*backbone.norm0'),
    ],
)
def test_another_models_weights_are_refused(saved, weights, config, fault):
    with pytest.raises(ValueError, match=fault):
        OVInferencer(saved(config).folder / 'config.py', saved(weights).folder, 'cpu')


@pytest.mark.parametrize(
    ('key', 'value', 'fault'),
    [
        ('model.decoder.layers.1.self_attn.key.bias', None, 'in_proj_bias needs a query, a key'),
        ('model.decoder.layers.1.fc1.bias', None, r'missing \(decoder.layers.1.ffn.layers.0.0.b'),
        ('model.encoder.layers.0.adapter', torch.ones(1), r'unexpected \(model.encoder.layers.0.a'),
        (f'{SWIN}encoder.layers.0.downsample.norm.bias', torch.ones(5), 'not four neighbours'),
    ],
)
def test_a_faulty_key_is_named(saved, key, value, fault):
    model = saved('gdino-t')
    state = {**as_on_the_hub(read_state_dict(model.folder)), key: value}
    state = {key: value for key, value in state.items() if value is not None}
    with pytest.raises(ValueError, match=f'my file does not fit .*{fault}'):
        build_with_weights(partial(build_ours, model.config), state, 'my file')


@pytest.mark.parametrize(
    ('change', 'fault'),
    [
        (dict(encoder_attention_heads=4, encoder_n_points=8), 'encoder_attention_heads=4, where'),
        (dict(decoder_attention_heads=16, decoder_n_points=2), 'decoder_attention_heads=16, where'),
        (dict(text_config=dict(num_attention_heads=3)), 'text_config.num_attention_heads=3'),
        (dict(positional_embedding_temperature=10000), 'model.positional_encoding amounts to 20'),
    ],
)
def test_settings_that_leave_no_trace_in_the_weights_must_agree(saved, tmp_path, change, fault):
    folder = shutil.copytree(saved('gdino-t').folder, tmp_path / 'theirs')
    settings = json.loads((folder / 'config.json').read_text())
    (folder / 'config.json').write_text(json.dumps(settings | change))
    for inferencer, weights in ((OVInferencer, ''), (DetInferencer, 'model.safetensors')):
        with pytest.raises(ValueError, match=f'its config.json has .*{fault}'):
            inferencer(str(folder / 'config.py'), str(folder / weights), 'cpu')


def test_a_head_under_both_of_its_names_must_agree(saved):
    model = saved('gdino-t')
    state, build = read_state_dict(model.folder), partial(build_ours, model.config)
    bias = model.theirs.bbox_embed[0].layers[2].bias.detach()
    state.update({f'{name}bbox_embed.0.layers.2.bias': bias for name in ('', 'model.decoder.')})
    ours = build_with_weights(build, state, 'both')
    assert torch.equal(ours.bbox_head.reg_branches[1][4].bias, bias)
    with pytest.raises(ValueError, match='under two names, with different values'):
        build_with_weights(build, {**state, 'bbox_embed.0.layers.2.bias': bias + 1}, 'both')


#: What transformers' conversion script expects for 'cat. remote.' on COCO's image 39769.
PUBLISHED = {
    'llmdet-t': ('iSEE-Laboratory/llmdet_tiny', [0.821, 0.766, 0.755, 0.726]),
    'mm-gdino-t': (
        'openmmlab-community/mm_grounding_dino_tiny_o365v1_goldg_grit_v3det',
        [0.838, 0.820, 0.797, 0.718],
    ),
}


@pytest.mark.parametrize('name', PUBLISHED)
def test_the_published_weights_give_the_published_scores(name, tmp_path):
    repository, expected = PUBLISHED[name]
    spec = resolve_model(name, f'hf-hub:{repository}')
    try:
        spec.read_weights()
    except FileNotFoundError as error:
        pytest.skip(f'the published weights are out of reach: {error}')
    photo = os.path.join(os.environ.get('OVEXT_COCO') or 'data/coco', 'val2017/000000039769.jpg')
    if not os.path.isfile(photo):
        url = 'http://images.cocodataset.org/val2017/000000039769.jpg'
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                (photo := tmp_path / 'cats.jpg').write_bytes(response.read())
        except OSError as error:
            pytest.skip(f'{url} is out of reach, and not under OVEXT_COCO: {error}')
    [sample] = OVInferencer(name, spec.weights, 'cpu', sinks=0)(photo, ['cat', 'remote'])
    found = sample.pred_instances[sample.pred_instances.scores > 0.4]
    assert sorted(found.label_names) == ['cat', 'cat', 'remote', 'remote']
    # transformers resizes to the same size, but rounds the pixels on its own.
    assert found.scores.tolist() == pytest.approx(expected, abs=5e-3)
