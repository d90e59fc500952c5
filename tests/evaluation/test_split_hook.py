import re
from types import SimpleNamespace

import pytest

from mmdet_ovext.evaluation.split_hook import NovelClassCheckHook


def test_a_trained_class_is_not_novel_in_another_spelling():
    dataset = SimpleNamespace(metainfo=dict(novel_classes=('Dining_Table', 'yak', 'Cat')))
    runner = SimpleNamespace(test_dataloader=SimpleNamespace(dataset=dataset))
    hook, trained = NovelClassCheckHook(), dict(base_classes=('cat', 'dining table'))
    hook.after_load_checkpoint(runner, dict(meta=dict(dataset_meta=trained)))
    with pytest.raises(ValueError, match=re.escape("has ['Cat', 'Dining_Table'], which")):
        hook.before_test(runner)
