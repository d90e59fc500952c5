import uuid

import pytest
import torch
from mmengine import Config
from mmengine.model import BaseModel
from mmengine.runner import Runner
from safetensors.torch import load_file
from torch import nn

from mmdet_ovext.engine import RecordMomentsHook, RetentionHook, moments
from mmdet_ovext.engine.retention import step_projection
from mmdet_ovext.paths import config_path, resource_path
from mmdet_ovext.storage import digest

OLD = torch.tensor([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
NEW = torch.tensor([[0.0, 0, 1], [0, 0, 2], [0, 1, 1], [1, 0, 2], [0, 1, 2], [1, 1, 1]])


class Regressor(BaseModel):
    """Learns to answer 3. ``gain`` and ``offset`` belong to no linear layer."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(3, 1, 1)
        nn.init.constant_(self.layer.weight, 0.5)
        nn.init.zeros_(self.layer.bias)
        self.gain, self.offset = nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(()))

    def forward(self, x, mode='tensor'):
        y = self.layer(x[..., None, None]).flatten() * self.gain + self.offset
        return dict(loss=(y - 3).square().mean()) if mode == 'loss' else y


@pytest.fixture
def runner(tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, '_log_env', lambda *_: None)

    def build(rows, hook, **options):
        loader = dict(
            dataset=[dict(x=row) for row in rows],
            batch_size=2,
            sampler=dict(type='DefaultSampler', shuffle=False),
            collate_fn=dict(type='default_collate'),
        )
        mode = 'train' if 'train_cfg' in options else 'test'
        return Runner(
            Regressor(),
            str(tmp_path),
            custom_hooks=[hook] if hook else None,
            experiment_name=uuid.uuid4().hex,
            **{f'{mode}_dataloader': loader, **options},
        )

    return build


@pytest.fixture
def fit(runner, tmp_path):
    """Record the moments of the old rows, then train on the new ones."""
    file = str(tmp_path / 'moments.safetensors')
    runner(OLD, RecordMomentsHook(out=file), test_cfg={}, test_evaluator=[]).test()
    torch.save(Regressor().state_dict(), tmp_path / 'start.pth')

    def train(start='start.pth', epochs=2, resume=False, lr=0.05, **settings):
        return runner(
            NEW,
            RetentionHook(moments=file, **settings) if settings else None,
            train_cfg=dict(by_epoch=True, max_epochs=epochs),
            optim_wrapper=dict(optimizer=dict(type='SGD', lr=lr)),
            load_from=start and str(tmp_path / start),
            resume=resume,
        ).train()

    return train


def same(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


def test_the_projected_step_is_the_least_squares_solution():
    new, old, step = torch.randn(3, 8, 3, generator=torch.Generator().manual_seed(0))
    inputs, targets = torch.cat([new, 2 * old]), torch.cat([new @ step.T, torch.zeros(8, 8)])
    projection = step_projection(new.T @ new, old.T @ old, strength=4)
    expected = torch.linalg.lstsq(inputs, targets).solution.T
    torch.testing.assert_close(step @ projection, expected, atol=5e-3, rtol=0)


def test_the_file_holds_the_moments_of_the_test(fit, tmp_path):
    found, _ = moments.read_moments(tmp_path / 'moments.safetensors')
    expected = dict(layer=torch.tensor([0.5, 0.5, 0, 1]).diag())
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_truncated_moment_keeps_its_diagonal_and_its_main_direction(tmp_path, monkeypatch):
    monkeypatch.setattr(moments, 'RANK', 1)
    moments.write_moments(tmp_path / 'm', dict(x=torch.tensor([[5.0, 3], [3, 5]])), 'abc')
    found, weights = moments.read_moments(tmp_path / 'm')
    torch.testing.assert_close(found['x'], torch.tensor([[5.0, 4], [4, 5]]))
    assert weights == 'abc'


def test_it_learns_the_new_rows_and_keeps_its_answers_to_the_old(fit):
    start, plain, kept = Regressor(), fit(epochs=5), fit(epochs=5, strength=1000)
    assert (plain(OLD) - start(OLD)).abs().max() > 1
    assert (kept(OLD) - start(OLD)).abs().max() < 0.02
    assert kept(NEW, 'loss')['loss'] < start(NEW, 'loss')['loss'] / 4
    assert (kept.gain.item(), kept.offset.item()) == (1, 0)


def test_a_free_parameter_takes_a_share_of_its_steps(fit):
    small = dict(epochs=1, lr=1e-5)
    share = fit(**small, strength=10, free=dict(offset=0.25)).offset / fit(**small).offset
    assert share.item() == pytest.approx(0.25, rel=1e-2)


def test_a_resumed_run_equals_an_unbroken_one(fit):
    whole = fit(strength=10)
    assert same(fit('epoch_1.pth', resume=True, strength=10), whole)


def test_it_acts_only_on_descendants_of_the_recorded_weights(fit, capsys):
    assert same(fit(None, strength=10), fit(None))
    assert same(fit(strength=0), fit())
    assert 'was not measured' not in capsys.readouterr().out
    assert same(fit('epoch_2.pth', epochs=1, strength=10), fit('epoch_2.pth', epochs=1))
    assert 'was not measured on the weights' in capsys.readouterr().out


def test_bad_settings():
    with pytest.raises(ValueError, match='strength must be 0 or more'):
        RetentionHook(moments='m', strength=-1)
    with pytest.raises(ValueError, match='not a file of RecordMomentsHook'):
        moments.read_moments(resource_path('weights/ov-dquo-mini.safetensors'))


def test_the_shipped_moments_are_those_of_the_shipped_weights():
    hook = Config.fromfile(config_path('ov_dquo/own-data.py')).default_hooks.retention
    found, weights = moments.read_moments(hook.moments)
    state = load_file(resource_path('weights/ov-dquo-mini.safetensors'))
    assert weights == digest(state[f'{name}.weight'].float() for name in sorted(found))
    assert all(any(key.endswith(f'.{name}') for key in state) for name in hook.free)
