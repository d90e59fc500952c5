import math

import pytest
import torch
from mmdet.registry import PARAM_SCHEDULERS
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_ovext import config_path

COSINE = dict(type='CosineAnnealingLR', by_epoch=False)


class Rates(Hook):
    def __init__(self):
        self.seen = []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.seen.append(runner.optim_wrapper.param_groups[0]['lr'])


@pytest.fixture
def rates(stock_config, tmp_path, monkeypatch):
    """Train, in epochs of three steps, and return the rate of each step."""
    monkeypatch.setattr(Config, 'pretty_text', '')  # formatting it takes longer than the training
    monkeypatch.setattr(Runner, '_log_env', lambda *_: None)

    def train(epochs, schedulers, options=()):
        config = Config.fromfile(stock_config)
        config.update(work_dir=str(tmp_path), log_level='ERROR', resume=True)
        config.update(param_scheduler=schedulers)
        config.merge_from_dict({'train_cfg.max_epochs': epochs, **dict(options)})
        runner = Runner.from_cfg(config)
        runner.register_hook(hook := Rates())
        runner.train()
        return hook.seen

    return train


def cosine(steps, start, peak=0.01):
    return [peak * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(start, steps)]


def test_a_resumed_run_follows_a_raised_max_epochs(rates):
    assert rates(1, [COSINE]) == pytest.approx(cosine(3, 0))
    assert rates(3, [COSINE]) == pytest.approx(cosine(9, 3))


def test_a_resumed_run_follows_other_rates_milestones_and_batches(rates):
    rates(1, [dict(type='MultiStepLR', milestones=[5]), COSINE])
    options = {'optim_wrapper.optimizer.lr': 0.5, 'train_dataloader.batch_size': 3}
    found = rates(2, [dict(type='MultiStepLR', milestones=[1]), COSINE], options)
    assert found == pytest.approx(cosine(4, 2, peak=0.05))  # in epochs of two steps


def test_a_resumed_run_with_no_scheduler_takes_the_configured_rate(rates):
    rates(1, None)
    assert rates(2, None, {'optim_wrapper.optimizer.lr': 0.001}) == [0.001] * 3


@pytest.mark.parametrize('name', ['ov_dquo/own-data.py', 'open_world/oln-mini_clip-r50_ov-voc.py'])
@pytest.mark.parametrize(('steps', 'warm_up'), [(1, 2), (10, 2), (100, 20), (1560, 50)])
def test_the_warm_up_fits_the_run(name, steps, warm_up):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1)
    settings = Config.fromfile(config_path(name)).param_scheduler[0]
    scheduler = PARAM_SCHEDULERS.build({'end': steps, **settings, 'optimizer': optimizer})
    seen = []
    for _ in range(warm_up + 1):
        seen.append(optimizer.param_groups[0]['lr'])
        optimizer.step()
        scheduler.step()
    assert seen == pytest.approx([*torch.linspace(0.04, 1, warm_up).tolist(), 1])
