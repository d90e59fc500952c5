"""Seeded Grounding DINO models, and mmdet's own class as the oracle for ours."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope

from mmdet_ovext.paths import config_path

CONFIG = config_path('sinks/mm-gdino-t_sinks_bgfp-coco.py')


def seed_weights(model):
    """Give every parameter a seeded value that matters to the output.

    A new model has fusion gammas of 1e-4, zeroed deformable offsets, attention weights and
    position biases, and an uninitialised level embedding, which would all hide faults.
    """
    generator = torch.Generator().manual_seed(0)
    for name, parameter in sorted(model.named_parameters()):
        noise = torch.randn(parameter.shape, generator=generator)
        if 'gamma_' in name or name.endswith('_param'):  # the second is transformers' name
            value = 0.5 + 0.1 * noise
        elif 'word_embeddings' in name:  # a mean of 0 would pass for an empty sink
            value = 0.5 * noise + 0.5 * noise[0]
        elif any(part in name for part in ('embedding', 'level_embed', 'bias_table')):
            value = 0.5 * noise
        elif 'sampling_offsets.bias' in name:
            value = 2 * noise
        elif parameter.dim() > 1:
            value = noise / parameter[0].numel() ** 0.5
        else:  # a bias, or the scale of a norm
            value = 0.1 * noise + name.endswith('weight')
        parameter.data.copy_(value)
    return model.eval()


def make_batch(images, texts, *, sinks=None, size=128, **fields):
    """Run RGB arrays through a test pipeline. ``sinks=None`` leaves the transform out."""
    pack = dict(
        type='PackDetInputs', meta_keys=('ori_shape', 'img_shape', 'scale_factor', 'text', *fields)
    )
    steps = [
        dict(type='LoadImageFromNDArray'),
        dict(type='FixScaleResize', scale=(size, 2 * size), keep_ratio=True, backend='pillow'),
        pack,
        *([] if sinks is None else [dict(type='SinkPromptTransform', **sinks)]),
    ]
    pipeline = Compose(steps)
    return pseudo_collate(
        [
            pipeline(dict(img=image[..., ::-1].copy(), text=text, **fields))
            for image, text in zip(images, texts, strict=True)
        ]
    )


@torch.no_grad()
def predict(model, text, image=None, **options):
    image = skimage.data.chelsea() if image is None else image
    return model.test_step(make_batch([image], [text], **options))[0].pred_instances


@torch.no_grad()
def predict_by_hand(stock, names, num_sinks, init, seed=0, **options):
    """The paper's recipe on mmdet's class: unused rows overwritten, sinks asked for as classes."""
    table = stock.language_model.language_backbone.body.model.embeddings.word_embeddings.weight
    tokenizer = stock.language_model.tokenizer
    tokenizer.add_tokens([f'[unused{i}]' for i in range(98)])
    original = table.clone()
    sinks = [f'[unused{i}]' for i in range(num_sinks)]
    if init == 'mean':
        table[1 : num_sinks + 1] = original.mean(0)
    elif init == 'random':
        stream = np.random.RandomState(np.random.MT19937(seed))
        noise = stream.standard_normal((num_sinks, table.size(1)))
        table[1 : num_sinks + 1] = torch.tensor(noise).float() * original.std()
    else:  # mmdet would clean '[()]' to '[]', so the parentheses go in under other names
        table[1:3] = original[tokenizer.convert_tokens_to_ids(['(', ')'])]
        sinks = ['[ [unused0] [unused1] ]'] * num_sinks
    try:
        return predict(stock, (*names, *sinks), **options)
    finally:
        table.copy_(original)


def assert_same(actual, expected):
    """Each detection has a counterpart: same label, score to 1e-4, box to 0.05 pixels."""
    assert len(actual) == len(expected) > 0
    torch.testing.assert_close(
        actual.scores, expected.scores.sort(descending=True).values, atol=1e-4, rtol=0
    )
    close = (
        (actual.labels[:, None] == expected.labels)
        & ((actual.scores[:, None] - expected.scores).abs() < 1e-4)
        & (torch.cdist(actual.bboxes, expected.bboxes, p=torch.inf) < 0.05)
    )
    assert close.any(0).all() and close.any(1).all()


def save_bert(folder, **changes):
    """Save a random BERT with the real vocabulary, for mmdet's class to load."""
    name = Config.fromfile(CONFIG).model.language_model.name
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    config = transformers.BertConfig.from_pretrained(name, **changes)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


def build_pair(model_cfg):
    """Return our detector and mmdet's, with the same seeded weights."""
    init_default_scope('mmdet')
    ours = seed_weights(MODELS.build(copy.deepcopy(model_cfg)))
    stock = MODELS.build({**copy.deepcopy(model_cfg), 'type': 'GroundingDINO'}).eval()
    stock.load_state_dict(ours.state_dict(), strict=True)
    return ours, stock


@pytest.fixture(scope='session')
def grounding():
    """The helpers above."""
    helpers = (assert_same, build_pair, make_batch, predict, predict_by_hand, save_bert)
    helpers += (seed_weights,)
    return SimpleNamespace(config=CONFIG, **{helper.__name__: helper for helper in helpers})


@pytest.fixture(scope='session')
def small_bert(tmp_path_factory):
    return save_bert(
        tmp_path_factory.mktemp('bert'),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
    )


@pytest.fixture(scope='session')
def shrink(small_bert):
    """Read a Grounding DINO config with a shrunken model. mmdet fixes its width at 256."""

    def shrink(file):
        config = Config.fromfile(file)
        narrow = dict(ffn_cfg=dict(feedforward_channels=32))
        model = dict(
            num_queries=20,
            language_model=dict(name=small_bert),
            backbone=dict(embed_dims=8, depths=[1, 2, 1, 1], num_heads=[1, 1, 2, 2]),
            neck=dict(in_channels=[8 * 2**stage for stage in config.model.backbone.out_indices]),
            encoder=dict(
                num_layers=2,
                layer_cfg=narrow,
                text_layer_cfg=narrow,
                fusion_layer_cfg=dict(embed_dim=64),
            ),
            decoder=dict(num_layers=2, layer_cfg=narrow),
            test_cfg=dict(max_per_img=20),
        )
        config.merge_from_dict(dict(model=model))
        return config

    return shrink


@pytest.fixture(scope='session')
def small_config(shrink):
    return shrink(CONFIG)


@pytest.fixture(scope='session')
def small_pair(small_config):
    return build_pair(small_config.model)


@pytest.fixture
def ours(small_pair):
    return small_pair[0]


@pytest.fixture
def stock(small_pair):
    return small_pair[1]
