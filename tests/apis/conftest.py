"""A detector whose answers can be worked out by hand, a shrunken real one, and their inputs."""

import importlib
import os
from string import ascii_lowercase as LETTERS

import pytest
import torch
import transformers
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from safetensors.torch import save_file

from mmdet_ovext.paths import config_path, resource_path

COLORS = ('red', 'green', 'blue')


@MODELS.register_module(force=True)
class ColorDetector(BaseModel):
    """Boxes the pixels of each colour that is asked for. The scores are its three weights."""

    def __init__(self, data_preprocessor, takes_names=True, takes_per_class=True):
        super().__init__(data_preprocessor)
        self.takes_names, self.takes_per_class = takes_names, takes_per_class
        self.scores = torch.nn.Linear(1, 3, bias=False)

    def forward(self, inputs, data_samples, mode):
        for rgb, sample in zip(inputs, data_samples, strict=True):
            rows = []
            for label, name in enumerate(sample.text):
                if name.lower() not in COLORS:
                    continue
                channel = COLORS.index(name.lower())
                y, x = torch.where(2 * rgb[channel] - rgb.sum(0) > 127)
                if len(x):
                    rows.append([x.min(), y.min(), x.max() + 1, y.max() + 1, channel, label])
            rows = torch.tensor(rows, dtype=torch.long).view(-1, 6)
            found = InstanceData(
                bboxes=rows[:, :4] / torch.tensor(sample.scale_factor * 2),
                scores=self.scores(torch.ones(1))[rows[:, 4]],
                labels=rows[:, 5],
            )
            if self.takes_names:
                found.label_names = [sample.text[label] for label in found.labels]
            sample.pred_instances = found[found.scores.argsort(descending=True)]
            if self.takes_per_class and sample.per_class:
                sample.set_metainfo(dict(answered_per_class=True))
        return data_samples


@pytest.fixture
def color_model(tmp_path_factory):
    """Write a ColorDetector's config and weights; options are merged into the config."""

    def write(scores=(0.9, 0.25, 0.6), **options):
        folder = tmp_path_factory.mktemp('model')
        weights = folder / 'colors.safetensors'
        save_file({'scores.weight': torch.tensor(scores).view(3, 1)}, weights)
        pipeline = [
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(400, 400), keep_ratio=True, interpolation='nearest'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ]
        preprocessor = dict(type='DetDataPreprocessor', bgr_to_rgb=True, _scope_='mmdet')
        config = Config(
            dict(
                model=dict(type='ColorDetector', data_preprocessor=preprocessor),
                test_dataloader=dict(dataset=dict(pipeline=pipeline)),
                load_from=str(weights),
            )
        )
        config.merge_from_dict(options)
        (folder / 'colors.py').write_text(config.pretty_text)
        return folder / 'colors.py'

    return write


@pytest.fixture(scope='session')
def grounding_config(tmp_path_factory):
    """MM-Grounding-DINO-T's config, shrunk, with seeded random weights as its load_from."""
    folder = tmp_path_factory.mktemp('grounding')
    words = ['[PAD]', '-', *(f'[unused{i}]' for i in range(98))]
    words += ['[UNK]', '[CLS]', '[SEP]', '[MASK]']  # at BERT's own ids
    words += [*'.?[()],', 'cat', 'sink', *LETTERS, *(f'##{letter}' for letter in LETTERS)]
    (folder / 'vocab.txt').write_text('\n'.join(words))
    transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    ).save_pretrained(folder)

    config = Config.fromfile(config_path('sinks/mm-gdino-t_sinks_bgfp-coco.py'))
    shrunk = dict(
        num_queries=30,
        language_model=dict(name=str(folder)),
        backbone=dict(embed_dims=12, depths=[1, 1, 1, 1]),
        neck=dict(in_channels=[24, 48, 96]),
        encoder=dict(num_layers=1),
        decoder=dict(num_layers=1),
        test_cfg=dict(max_per_img=20),
    )
    config.merge_from_dict(dict(model=shrunk, load_from=str(folder / 'seeded.safetensors')))
    config.test_dataloader.dataset.pipeline[1].scale = (96, 160)
    (folder / 'tiny.py').write_text(config.pretty_text)

    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        model = MODELS.build(config.model)
    for parameter in model.parameters():  # a fresh model all but ignores its text
        parameter.data = torch.randn_like(parameter) * 0.1 + (parameter == 1)
    save_file({key: value.clone() for key, value in model.state_dict().items()}, config.load_from)
    return folder / 'tiny.py'


@pytest.fixture
def ovext(monkeypatch, tmp_path):
    """Run the command in this process and in ``tmp_path``, and return its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(resource_path('tools'))
    main = importlib.import_module('ovext.cli').main
    return lambda *args: main([os.fspath(arg) for arg in args])
