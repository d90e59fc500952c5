"""Every config builds, and none that trains lets a novel box through."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS, HOOKS, METRICS, MODELS
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner
from transformers import BertConfig, BertModel

from mmdet_ovext.models.clip import resnet, vit
from mmdet_ovext.models.grounding import frozen_bert

# OWL and OmDet-Turbo take their architecture from the hub, and have tests of their own.
PATTERN = '(?!_base_|sinks/(owl|omdet))'


@pytest.fixture(scope='module')
def build_model(tmp_path_factory):
    """Build the real architecture with no weights behind it, each distinct model once."""
    bert = tmp_path_factory.mktemp('bert')
    (bert / 'config.json').write_text(json.dumps(dict(model_type='bert')))
    (bert / 'vocab.txt').write_text('[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n.\n?\n')
    models = {}

    def build(cfg):
        if 'language_model' in cfg:
            cfg.language_model.name = str(bert)
        if 'lang_model_name' in cfg.get('bbox_head', {}):
            cfg.bbox_head.lang_model_name = str(bert)
        if 'model_name' in cfg.backbone:
            cfg.backbone.pretrained = 'random'
        key = repr(cfg)
        if key not in models:
            with torch.device('meta'), pytest.MonkeyPatch.context() as patch:
                # Swin and EVA read their rates of stochastic depth from one.
                patch.setattr(torch, 'linspace', partial(torch.linspace, device='cpu'))
                patch.setattr(BertModel, 'from_pretrained', lambda _: BertModel(BertConfig()))
                for module in (resnet, vit):  # hashes of the weights
                    patch.setattr(module, 'clip_identity', lambda *_: {})
                patch.setattr(frozen_bert, 'signature', lambda _: None)
                models[key] = MODELS.build(cfg)
        return models[key]

    return build


def test_every_part_builds(name, read, drawn, build_model):
    cfg = read(name, drawn.folders)
    model = build_model(cfg.model)
    assert type(model).__name__ == cfg.model.type
    if cfg.get('optim_wrapper'):
        assert build_optim_wrapper(model, cfg.optim_wrapper).param_groups
    for hook in [*cfg.default_hooks.values(), *cfg.get('custom_hooks', [])]:
        assert hook.type in HOOKS
    for mode in ('train', 'val', 'test'):
        if loader := cfg.get(f'{mode}_dataloader'):
            loader = Runner.build_dataloader(loader, seed=0)
            image = next(iter(loader))['inputs'][0]
            assert image.size(0) == 3
            if 'image_size' in cfg.model.backbone:  # a ViT's square
                assert max(image.shape) == cfg.model.backbone.image_size
            if mode != 'train':
                METRICS.build(cfg[f'{mode}_evaluator']).dataset_meta = loader.dataset.metainfo


def test_training_is_the_same_without_the_novel_boxes(name, read, drawn):
    """Nothing that training gets, be it a box, a label, a name or an image's turn, may differ."""
    runs = []
    for folders in (drawn.folders, drawn.folders_without):
        cfg = read(name, folders)
        if not cfg.get('train_dataloader'):
            assert not cfg.get('train_cfg')
            return
        dataset = cfg.train_dataloader.dataset
        dataset.pipeline = [step for step in dataset.pipeline if 'Resize' not in step.type]
        if name == 'ov_dquo/own-data.py':  # further photos would shift the random flips
            dataset.pipeline = [step for step in dataset.pipeline if step.type != 'RandomFlip']
        loader = Runner.build_dataloader(cfg.train_dataloader, seed=0)
        np.random.seed(0)
        samples = [sample for batch in loader for sample in batch['data_samples']]
        if name == 'ov_dquo/own-data.py':  # a photo of novel objects is not an empty one
            samples = [sample for sample in samples if len(sample.gt_instances)]
            samples.sort(key=lambda sample: sample.img_id)
        runs.append([describe(sample) for sample in samples])
    assert runs[0] == runs[1] != []

    dataset = read(name, drawn.folders).train_dataloader.dataset
    novel, dataset = drawn.novel[dataset.data_root], DATASETS.build(dataset)
    told = repr([dataset.metainfo, dataset.get_data_info(0), runs[0]])
    assert novel and [name for name in novel if repr(name) in told] == []


def describe(sample):
    groups = (sample.gt_instances, sample.ignored_instances)
    boxes = [(group.bboxes.tensor.tolist(), group.labels.tolist()) for group in groups]
    return sample.img_id, sample.get('text'), boxes
