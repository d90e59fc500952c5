"""AMP, EMA, accumulation, restarts and two nodes, with the mini config on a tiny random CLIP."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image
from torch.testing import assert_close

from mmdet_ovext import config_path
from mmdet_ovext.checkpoints import publish_weights, read_state_dict
from mmdet_ovext.compat import cpu_amp

# Each image's number of base boxes, all of different classes, and of pseudo boxes. Of two ranks,
# the first gets the ordinary images.
BOXES = [(2, 1), (0, 0), (2, 1), (2, 0), (2, 1), (110, 1), (2, 1), (0, 1)]
SIZE = 96
EMA = dict(type='EMAHook', ema_type='ScaledEMA')


@pytest.fixture(scope='module')
def data_root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp('data'), np.random.default_rng(0)

    def box(image_id, category_id):
        bbox = rng.uniform(16, SIZE / 2, 4).tolist()
        return dict(image_id=image_id, category_id=category_id, bbox=bbox)

    images, boxes, pseudo = [], [], []
    for i, (num_base, num_pseudo) in enumerate(BOXES):
        Image.fromarray(rng.integers(256, size=(SIZE, SIZE, 3), dtype='uint8')).save(
            root / f'{i}.png'
        )
        images.append(dict(id=i, file_name=f'{i}.png', width=SIZE, height=SIZE))
        boxes += [box(i, category_id) for category_id in range(num_base)]
        pseudo += [dict(box(i, -1), pseudo=1, weight=0.8) for _ in range(num_pseudo)]
    categories = [dict(id=i, name=f'kind {i}') for i in range(120)]
    dataset = dict(images=images, annotations=boxes, categories=categories)
    (root / 'boxes.json').write_text(json.dumps(dataset))
    (root / 'pseudo.json').write_text(json.dumps(pseudo))
    return root


@pytest.fixture
def cfg(data_root, tiny_clip, cache_folder, tmp_path):
    """One epoch over the images in their order, one at a time, and no validation."""
    cfg = Config.fromfile(config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py'))
    tiny = {
        'backbone.model_name': tiny_clip,
        'backbone.cache_gb': 0,
        'backbone.region_prompt': None,
        'backbone.templates': 'a {}',
        'neck.in_channels': [128, 256],
        'encoder.num_layers': 1,
        'decoder.num_layers': 2,
        'num_queries': 20,
        'bbox_head.none_rank': None,
        'train_cfg.num_sampled_classes': 100,
    }
    cfg.merge_from_dict({f'model.{key}': value for key, value in tiny.items()})
    steps = ('LoadImageFromFile', 'LoadAnnotations', 'PackOVInputs')
    pipeline = [dict(type=step) for step in steps]
    pipeline.insert(2, dict(type='Resize', scale=(SIZE, SIZE)))
    data = dict(
        type='BaseNovelDataset',
        data_root=str(data_root),
        data_prefix=dict(img=''),
        ann_file='boxes.json',
        novel_classes=('kind 119',),
        pipeline=pipeline,
    )
    loader = dict(batch_size=1, sampler=dict(type='DefaultSampler', shuffle=False))
    cfg.train_dataloader = dict(loader, dataset=dict(data, pseudo_file='pseudo.json'))
    cfg.test_dataloader = dict(loader, dataset=dict(data, test_mode=True))
    cfg.val_dataloader = cfg.val_cfg = cfg.val_evaluator = cfg.param_scheduler = None
    cfg.train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=1)
    cfg.custom_hooks = []
    cfg.work_dir, cfg.log_level = str(tmp_path / 'work'), 'WARNING'
    return cfg


class Recorder(Hook):
    """Seeds each step by its number, and keeps its batch, its losses and the weights around it."""

    def __init__(self):
        self.batches, self.losses, self.before, self.after = [], [], [], []

    def before_train_iter(self, runner, batch_idx, data_batch):
        self.batches.append(deepcopy(data_batch))
        self.before.append(deepcopy(runner.model.state_dict()))
        torch.manual_seed(runner.iter)

    def after_train_iter(self, runner, batch_idx, data_batch, outputs):
        self.losses.append(outputs)
        self.after.append(deepcopy(runner.model.state_dict()))


def train(cfg):
    runner, recorder = Runner.from_cfg(cfg), Recorder()
    runner.register_hook(recorder)
    runner.train()
    return runner, recorder


def test_the_average_survives_a_resume_and_is_what_gets_published(cfg, tmp_path):
    cfg.custom_hooks = [EMA]
    cfg.train_dataloader.dataset.indices = [0, 2]
    _, first = train(cfg)
    cfg.resume, cfg.train_cfg.max_epochs = True, 2
    _, second = train(cfg)
    assert_close(second.before[0], first.after[-1], rtol=0, atol=0)  # goes on from the raw weights

    # Momenta of 1, 4/5, 4/6 and 4/7 leave the four steps these shares of 35.
    steps = list(zip([1, 4, 10, 20], first.after + second.after, strict=True))
    average = {key: sum(share * w[key] for share, w in steps) / 35 for key in first.after[0]}
    signature = {key: x for key, x in first.after[0].items() if key.endswith('frozen_signature')}
    checkpoint = f'{cfg.work_dir}/epoch_2.pth'
    assert_close(read_state_dict(checkpoint), average | signature, rtol=1e-6, atol=1e-6)
    assert max((average[key] - second.after[-1][key]).abs().max() for key in average) > 1e-4
    publish_weights(checkpoint, tmp_path / 'ema.safetensors')
    halved = {key: value.half() for key, value in read_state_dict(checkpoint).items()}
    assert_close(read_state_dict(tmp_path / 'ema.safetensors'), halved | signature, rtol=0, atol=0)


def test_a_prompt_file_starts_a_run_and_load_from_may_not_overrule_it(cfg, tmp_path):
    key, table = 'backbone.region_prompt', torch.full((10, 256), 0.1)
    torch.save({key: table}, tmp_path / 'prompt.pth')
    cfg.model.backbone.update(region_prompt=str(tmp_path / 'prompt.pth'), learn_prompt=True)
    cfg.custom_hooks = [EMA]
    cfg.train_dataloader.dataset.indices = [0]
    _, first = train(cfg)
    assert torch.equal(first.before[0][key], table)
    assert not torch.equal(first.after[0][key].half(), table.half())

    cfg.load_from = f'{cfg.work_dir}/epoch_1.pth'
    with pytest.raises(ValueError, match='another region prompt than .*prompt.pth'):
        train(cfg)
    cfg.default_hooks.strict_load.skip_keys = key
    assert_close(train(cfg)[1].before[0], {**first.after[0], key: table}, rtol=0, atol=0)

    cfg.resume, cfg.train_cfg.max_epochs = True, 2  # a resumed run goes on with what it has learned
    assert not torch.equal(train(cfg)[1].before[0][key].half(), table.half())


def test_accumulation_steps_along_the_clipped_mean_gradient(cfg):
    """Three batches in twos: the last update has one batch."""
    cfg.optim_wrapper = dict(
        optimizer=dict(type='SGD', lr=1), clip_grad=dict(max_norm=0.1), accumulative_counts=2
    )
    cfg.train_dataloader.dataset.indices = [0, 3, 2]
    runner, seen = train(cfg)
    assert_close(seen.after[0], seen.before[0], rtol=0, atol=0)

    model = runner.model
    learned = {key: p for key, p in model.named_parameters() if p.requires_grad}

    def gradient(step):
        model.load_state_dict(seen.before[step])
        torch.manual_seed(step)
        losses = model(**model.data_preprocessor(seen.batches[step], True), mode='loss')
        parts = torch.autograd.grad(sum(losses.values()), list(learned.values()))
        return torch.cat([part.flatten() for part in parts])

    for step, mean in ((1, (gradient(0) + gradient(1)) / 2), (2, gradient(2))):
        moved = torch.cat([(seen.before[step][k] - seen.after[step][k]).flatten() for k in learned])
        assert_close(moved, 0.1 * mean / mean.norm(), rtol=1e-3, atol=5e-7)


@pytest.mark.parametrize('backbone', ['resnet', 'eva'])
def test_amp_trains_and_keeps_losses_scores_and_boxes_in_fp32(cfg, monkeypatch, backbone, tiny_eva):
    if backbone == 'eva':
        options = dict(image_size=SIZE, out_indices=(0, 1, 2), templates='a {}')
        cfg.model.backbone = dict(type='CLIPViT', model_name=tiny_eva, **options)
        cfg.model.neck.update(type='ViTNeck', in_channels=[16] * 3, num_outs=3)
        cfg.model.anchor_sizes = (0.1, 0.2, 0.5)
        cfg.model.encoder.layer_cfg.self_attn_cfg.num_levels = 3
        cfg.model.decoder.layer_cfg.cross_attn_cfg.num_levels = 3
    monkeypatch.setattr(cpu_amp, 'cpu_has_bf16', lambda: True)  # emulated, if need be
    cfg.train_dataloader.dataset.indices = [0, 1]
    # Muon and Adam would blow the rounding of small gradients up to whole steps.
    cfg.optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1), clip_grad=dict(max_norm=0.1))
    _, exact = train(cfg)
    cfg.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')  # as --amp does
    runner, mixed = train(cfg)

    assert {x.dtype for losses in mixed.losses for x in losses.values()} == {torch.float32}
    assert mixed.losses[0]['loss'] != exact.losses[0]['loss']
    assert_close(mixed.losses[0]['loss'], exact.losses[0]['loss'], rtol=0.05, atol=0)
    moves = [
        torch.cat([(run.after[0][key] - start).flatten() for key, start in run.before[0].items()])
        for run in (exact, mixed)
    ]
    assert torch.cosine_similarity(*moves, dim=0) > 0.8
    assert all(weight.isfinite().all() for weight in mixed.after[-1].values())

    with runner.optim_wrapper.optim_context(runner.model), torch.no_grad():
        found = runner.model.eval().test_step(mixed.batches[0])[0].pred_instances
    for values in (found.scores, found.bboxes):
        assert values.dtype == torch.float32 and not torch.equal(values, values.bfloat16().float())


# Imported by both ranks. Once the first run is over, it starts the others in the same processes.
WITNESS = """
import atexit, os, time, torch
from pathlib import Path
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

@atexit.register  # before the ranks join, so it runs after they leave
def check_threads():
    def gloo():
        return 'gloo' in os.popen(f'cat /proc/{os.getpid()}/task/*/comm 2>&1').read()
    deadline = time.monotonic() + 20  # the kernel lists a joined thread for a moment longer
    while gloo() and time.monotonic() < deadline:
        time.sleep(0.01)
    print('gloo outlives the run:', gloo())

@HOOKS.register_module()
class Witness(Hook):
    def __init__(self, variants=()):
        self.variants, self.batches = variants, []

    def before_train_iter(self, runner, batch_idx, data_batch):
        labels = data_batch['data_samples'][0].gt_instances.labels
        self.batches.append((len(labels[labels >= 0].unique()), int((labels < 0).sum())))
        if not batch_idx:
            self.start = {key: x.clone() for key, x in runner.model.state_dict().items()}

    def after_train(self, runner):
        seen = dict(batches=self.batches, start=self.start, end=runner.model.state_dict())
        torch.save(seen, Path(runner.work_dir, f'rank{runner.rank}.pt'))
        for name, changes in self.variants:
            cfg = runner.cfg.copy()
            cfg.merge_from_dict(dict(changes, work_dir=f'{runner.work_dir}/{name}'))
            cfg.custom_hooks = [dict(type='Witness')]
            Runner.from_cfg(cfg).train()
"""
VARIANTS = dict(
    no_denoising={'model.denoising': None},
    no_roqis={'model.roqis': None, 'optim_wrapper.accumulative_counts': 3},
)


@pytest.mark.skipif(sys.platform != 'linux', reason='looks for threads in /proc')
def test_two_nodes_stay_in_step_when_one_gets_odd_batches(run_tool, cfg, port, tmp_path):
    (tmp_path / 'witness.py').write_text(WITNESS)
    cfg.custom_imports = dict(imports=['mmdet_ovext', 'witness'])
    cfg.custom_hooks = [EMA, dict(type='Witness', variants=list(VARIANTS.items()))]
    cfg.env_cfg.dist_cfg.timeout = 300  # a hang becomes an error
    cfg.dump(tmp_path / 'config.py')
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get('PYTHONPATH')]))

    def node(rank):
        env = dict(NNODES=2, NODE_RANK=rank, PORT=port, PYTHONPATH=paths)
        return run_tool('dist_train.sh', 'config.py', 1, env=env, cwd=tmp_path).stdout

    with ThreadPoolExecutor(2) as pool:
        for output in pool.map(node, range(2)):
            assert 'gloo outlives the run: False' in output, output[-3000:]

    for name in ('', *VARIANTS):
        ranks = [torch.load(tmp_path / 'work' / name / f'rank{rank}.pt') for rank in range(2)]
        assert [seen['batches'] for seen in ranks] == [BOXES[0::2], BOXES[1::2]]
        assert_close(ranks[0]['end'], ranks[1]['end'], rtol=0, atol=0)  # a NaN fails this too
        key = 'module.text_projection.layers.0.weight'
        assert not torch.equal(ranks[1]['start'][key], ranks[1]['end'][key])
        assert any('denoising' in key for key in ranks[1]['end']) == (name != 'no_denoising')
