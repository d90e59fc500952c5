import re
from types import SimpleNamespace

import pytest
import torch
from mmengine.runner.checkpoint import CheckpointLoader

from mmdet_ovext.checkpoints import publish_weights
from mmdet_ovext.evaluation.split_hook import NovelClassCheckHook
from mmdet_ovext.paths import resource_path

WEIGHTS = dict(weight=torch.ones(1))
load = CheckpointLoader.load_checkpoint


def test_a_trained_class_is_not_novel_in_another_spelling():
    dataset = SimpleNamespace(metainfo=dict(novel_classes=('Dining_Table', 'yak', 'Cat')))
    runner = SimpleNamespace(test_dataloader=SimpleNamespace(dataset=dataset))
    hook, trained = NovelClassCheckHook(), dict(base_classes=('cat', 'dining table'))
    hook.after_load_checkpoint(runner, dict(meta=dict(dataset_meta=trained)))
    with pytest.raises(ValueError, match=re.escape("has ['Cat', 'Dining_Table'], which")):
        hook.before_test(runner)


def loader(**metainfo):
    return SimpleNamespace(dataset=SimpleNamespace(metainfo=metainfo))


def fine_tune(start, classes, model=None):
    """Return the checkpoint of a run from ``start``, as the Runner would write it."""
    hook, data = NovelClassCheckHook(), loader(classes=classes, base_classes=classes)
    runner = SimpleNamespace(train_dataloader=data, val_loop=None, model=model or torch.nn.Module())
    hook.after_load_checkpoint(runner, start)
    hook.before_train(runner)
    meta = dict(dataset_meta=data.dataset.metainfo)
    hook.before_save_checkpoint(runner, checkpoint := dict(meta=meta, state_dict=WEIGHTS))
    return checkpoint


def check(checkpoint, *novel):
    hook = NovelClassCheckHook()
    runner = SimpleNamespace(test_dataloader=loader(novel_classes=novel))
    hook.after_load_checkpoint(runner, checkpoint)
    hook.before_test(runner)


def test_classes_are_remembered_through_fine_tunes_and_publishing(tmp_path):
    shipped = load(str(resource_path('weights/ov-dquo-mini.safetensors')))
    torch.save(fine_tune(fine_tune(shipped, ('cup',)), ('yak',)), tmp_path / 'last.pth')
    publish_weights(tmp_path / 'last.pth', tmp_path / 'last.safetensors')
    seen = ['cup', 'dining table', 'person', 'yak']
    for name in ('last.pth', 'last.safetensors'):
        with pytest.raises(ValueError, match=re.escape(f'has {seen}, which')):
            check(load(str(tmp_path / name)), 'bus', *seen)


def test_the_classes_of_a_region_prompt_and_of_mmdets_data_sets_count(tmp_path):
    torch.save(fine_tune({}, ('cup',)), tmp_path / 'prompt.pth')
    model = torch.nn.Module()
    model.prompt_file = str(tmp_path / 'prompt.pth')
    concatenated = dict(meta=dict(dataset_meta=[dict(classes=('ant',)), dict(classes=('bee',))]))
    with pytest.raises(ValueError, match=re.escape("has ['ant', 'bee', 'cup'], which")):
        check(fine_tune(concatenated, ('yak',), model), 'ant', 'bee', 'cup', 'bus')
