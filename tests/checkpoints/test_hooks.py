import runpy
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.fileio import LocalBackend
from mmengine.runner import Runner, ValLoop

from mmdet_ovext.checkpoints import load_weights, publish_weights, read_state_dict
from mmdet_ovext.paths import resource_path

KEEP_ONE = {'default_hooks.checkpoint.max_keep_ckpts': 1}
TWO_CLASSES = {'model.bbox_head.num_classes': 2}
SKIP_HEAD = {'default_hooks.strict_load.skip_keys': ['bbox_head.retina_cls']}


@pytest.fixture(scope='module', autouse=True)
def quick_runners():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Config, 'pretty_text', '')  # formatting it takes longer than the training
        patch.setattr(Runner, '_log_env', lambda *_: None)
        yield


@pytest.fixture(scope='module')
def make_runner(stock_config, tmp_path_factory):
    def make(options=(), **keys):
        config = Config.fromfile(stock_config)
        config.work_dir = str(tmp_path_factory.mktemp('run'))
        config.log_level = 'ERROR'
        # Runners of one name and second would share their best score.
        config.experiment_name = Path(config.work_dir).name
        config.merge_from_dict({**dict(options), **{k: _plain(v) for k, v in keys.items()}})
        return Runner.from_cfg(config)

    return make


def _plain(value):
    return str(value) if isinstance(value, Path) else value


@pytest.fixture(scope='module')
def trained(make_runner):
    runner = make_runner()
    runner.train()
    return runner


@pytest.fixture
def last(trained):
    return Path(trained.work_dir, 'epoch_3.pth')


def test_resuming_gives_the_uninterrupted_run(make_runner, trained, last):
    resumed = make_runner(resume=True, load_from=last.with_name('epoch_1.pth'))
    resumed.train()
    torch.testing.assert_close(resumed.model.state_dict(), trained.model.state_dict())
    averaged = read_state_dict(Path(resumed.work_dir, 'epoch_3.pth'))
    torch.testing.assert_close(averaged, read_state_dict(last))


def test_an_ema_checkpoint_loads_and_publishes_the_average(make_runner, trained, last, tmp_path):
    (ema,) = (hook.ema_model.module for hook in trained.hooks if hasattr(hook, 'ema_model'))
    assert not torch.equal(ema.bbox_head.retina_reg.bias, trained.model.bbox_head.retina_reg.bias)
    model = make_runner().model
    load_weights(model, last)
    torch.testing.assert_close(model.state_dict(), ema.state_dict())

    publish_weights(last, tmp_path / 'w.safetensors')
    runner = make_runner(load_from=tmp_path / 'w.safetensors')
    assert runner.test() == make_runner(load_from=last).test()
    torch.testing.assert_close(runner.model.state_dict(), ema.state_dict(), atol=1e-6, rtol=1e-3)


def test_a_bare_state_dict_is_tested_like_a_checkpoint(make_runner, last, tmp_path):
    torch.save(read_state_dict(last), tmp_path / 'bare.pth')
    runner = make_runner(load_from=tmp_path / 'bare.pth')
    runner.test()
    torch.testing.assert_close(runner.model.state_dict(), read_state_dict(last))


@pytest.mark.parametrize(
    ('mode', 'options'),
    [('train', {}), ('test', SKIP_HEAD), ('train', {**SKIP_HEAD, 'resume': True})],
)
def test_weights_that_do_not_fit_are_refused(make_runner, last, mode, options):
    runner = make_runner({**TWO_CLASSES, **options}, load_from=last)
    with pytest.raises(ValueError, match='epoch_3.pth does not fit RetinaNet: 2 keys of the wrong'):
        getattr(runner, mode)()


def test_fine_tuning_may_skip_keys(make_runner, last):
    frozen = {'optim_wrapper.optimizer.lr': 0, 'train_cfg.max_epochs': 1}
    head = make_runner({**TWO_CLASSES, **SKIP_HEAD, **frozen}, load_from=last).train().bbox_head
    assert torch.equal(head.retina_reg.bias, read_state_dict(last)['bbox_head.retina_reg.bias'])
    assert head.retina_cls.bias.sigmoid().tolist() == pytest.approx([0.01, 0.01])


def test_weights_alone_cannot_be_resumed(make_runner, last, tmp_path):
    publish_weights(last, tmp_path / 'w.safetensors')
    with pytest.raises(ValueError, match='w.safetensors holds no training state'):
        make_runner(resume=True, load_from=tmp_path / 'w.safetensors').train()


def test_resuming_refuses_code(make_runner, code_pickle):
    with pytest.raises(ValueError, match='code.pth .* could run code'):
        make_runner(resume=True, load_from=code_pickle).train()


def test_resuming_does_not_run_a_stored_config(make_runner, last, tmp_path):
    checkpoint = torch.load(last, weights_only=False)
    checkpoint['meta']['config'] = f'open({str(tmp_path / "ran")!r}, "w").close()'
    torch.save(checkpoint, tmp_path / 'old.pth')
    runner = make_runner(resume=True, load_from=tmp_path / 'old.pth')
    runner.train()
    assert runner.epoch == 3
    assert not (tmp_path / 'ran').exists()


@contextmanager
def dying_in_mid_write(is_fatal):
    """Stop the run halfway through the first file for whose content and path ``is_fatal`` holds."""
    put = LocalBackend.put

    def half(backend, data, path):
        dies = is_fatal(data, str(path))
        put(backend, data[: len(data) // 2] if dies else data, path)
        if dies:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalBackend, 'put', half)
        yield


@pytest.mark.parametrize(
    'is_fatal',
    [lambda _, path: 'epoch_2' in path, lambda data, _: data.endswith(b'epoch_2.pth')],
    ids=['checkpoint', 'pointer'],
)
def test_dying_in_mid_write_loses_nothing(make_runner, trained, tmp_path, is_fatal):
    with dying_in_mid_write(is_fatal):
        make_runner(KEEP_ONE, work_dir=tmp_path).train()
    assert (tmp_path / 'last_checkpoint').read_text() == str(tmp_path / 'epoch_1.pth')

    model = make_runner(KEEP_ONE, work_dir=tmp_path, resume=True).train()
    torch.testing.assert_close(model.state_dict(), trained.model.state_dict())
    assert [path.name for path in tmp_path.glob('epoch_*')] == ['epoch_3.pth']


@pytest.fixture
def options(stock_config, monkeypatch):
    """Keep the last checkpoint and the best one. Every epoch is better than the one before."""

    def validate(loop):
        loop.runner.call_hook('before_val_epoch')
        loop.runner.call_hook('after_val_epoch', metrics={'coco/bbox_mAP': loop.runner.epoch})

    monkeypatch.setattr(ValLoop, 'run', validate)
    config = Config.fromfile(stock_config)
    validation = dict(
        val_cfg=dict(type='ValLoop'),
        val_dataloader=config.test_dataloader,
        val_evaluator=config.test_evaluator,
    )
    return {**KEEP_ONE, 'default_hooks.checkpoint.save_best': 'coco/bbox_mAP', **validation}


def test_saving_the_best_still_works(make_runner, options, tmp_path):
    make_runner(options, work_dir=tmp_path).train()
    best, newest = sorted(tmp_path.glob('*.pth*'))
    assert best.name.startswith('best_coco_bbox_mAP') and newest.name == 'epoch_3.pth'
    assert read_state_dict(best).keys() == read_state_dict(newest).keys()
    resumed = make_runner(options, work_dir=tmp_path, resume=True)
    resumed.train()
    assert resumed.message_hub.get_info('best_ckpt') == str(best)


def names(folder):
    return sorted(path.name.removeprefix('best_coco_bbox_') for path in folder.glob('*.pth*'))


def test_dying_while_the_best_is_written_keeps_the_best_before(make_runner, options, tmp_path):
    with dying_in_mid_write(lambda _, path: 'mAP_epoch_2' in path):
        make_runner(options, work_dir=tmp_path).train()
    assert names(tmp_path) == ['epoch_2.pth', 'mAP_epoch_1.pth']
    assert 'bbox_head.retina_reg.bias' in read_state_dict(next(tmp_path.glob('best*')))

    (tmp_path / '.epoch_3.pth.0123abcd.part').touch()  # as SIGKILL leaves it
    make_runner(options, work_dir=tmp_path, resume=True).train()
    assert names(tmp_path) == ['epoch_3.pth', 'mAP_epoch_3.pth']


@pytest.mark.parametrize('move', [shutil.move, shutil.copytree])
def test_a_moved_or_copied_folder_resumes_from_its_own_files(make_runner, options, tmp_path, move):
    old, new = tmp_path / 'old', tmp_path / 'new'
    make_runner({**options, 'train_cfg.max_epochs': 2}, work_dir=old).train()
    move(old, new)
    runner = make_runner(options, work_dir=new, resume=True)
    runner.train()
    assert runner._load_from == str(new / 'epoch_2.pth')
    assert names(new) == ['epoch_3.pth', 'mAP_epoch_3.pth']
    assert names(old) == ([] if move is shutil.move else ['epoch_2.pth', 'mAP_epoch_2.pth'])


@pytest.mark.parametrize('folder_from', ['option', 'config', 'default'])
def test_the_script_resumes_if_it_can_and_else_starts_from_load_from(
    stock_config, last, tmp_path, monkeypatch, folder_from
):
    def train(epochs, rate):
        settings = [f'train_cfg.max_epochs={epochs}', f'optim_wrapper.optimizer.lr={rate}']
        settings += [f'load_from={last}', 'log_level=ERROR']
        arguments = [str(stock_config), '--resume', '--cfg-options', *settings, *extra]
        monkeypatch.setattr(sys, 'argv', ['train.py', *arguments])
        runpy.run_path(str(resource_path('tools') / 'train.py'), run_name='__main__')
        return read_state_dict(tmp_path / folder / f'epoch_{epochs}.pth')[key]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('LOCAL_RANK', '0')  # or the script would set it for good
    key = 'bbox_head.retina_reg.weight'
    folder, extra = dict(
        option=('a', ['--work-dir', 'a']),
        config=('b', ['work_dir=b']),
        default=('work_dirs/retinanet', []),
    )[folder_from]
    torch.testing.assert_close(train(1, rate=0), read_state_dict(last)[key])
    (tmp_path / folder / 'epoch_1.pth').rename(first := tmp_path / folder / 'first.pth')
    (tmp_path / folder / 'last_checkpoint').write_text(str(first))
    assert not torch.allclose(train(2, rate=0.01), read_state_dict(last)[key])
    assert not (tmp_path / folder / 'epoch_1.pth').exists()  # the first epoch was not run again
