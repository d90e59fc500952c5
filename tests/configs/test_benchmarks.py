"""What every background-FP config defines, and how OVEXT_BENCHMARK picks its data."""

import pytest

PATTERN = '(?!_base_).*bgfp'
LLMDET = 'sinks/llmdet-l_sinks_bgfp.py'


@pytest.mark.parametrize('benchmark', ['lvis', 'pope', 'coco', 'voc'])
def test_it_changes_the_data_and_nothing_else(read, benchmark):
    default = read(LLMDET, dict(OVEXT_BENCHMARK=''))
    folders = {'OVEXT_BENCHMARK': benchmark, f'OVEXT_{benchmark.upper()}': 'my data'}
    config = read(LLMDET, folders)
    dataset = config.test_dataloader.dataset
    assert 'minival' in default.test_dataloader.dataset.ann_file
    assert (dataset.data_root, 'pope' in dataset) == ('my data', benchmark == 'pope')
    assert (config.model, dataset.pipeline) == (default.model, default.test_pipeline)
    assert dataset.pipeline[1].scale == (1000, 1560)


def test_a_config_named_after_its_data_ignores_it(read):
    folders = dict(OVEXT_BENCHMARK='pope', OVEXT_COCO='my data')
    dataset = read('sinks/mm-gdino-t_bgfp-coco.py', folders).test_dataloader.dataset
    assert dataset.data_root == 'my data' and 'pope' not in dataset


def test_an_unknown_name(read):
    with pytest.raises(ValueError, match="one of lvis, pope, coco, voc, not 'pop'"):
        read(LLMDET, dict(OVEXT_BENCHMARK='pop'))


def test_validation_is_the_test(name, read):
    """mmdet's eval_metric.py builds the test's data set, but the evaluator of the validation."""
    config = read(name, {})
    assert config.val_evaluator == config.test_evaluator == dict(type='BackgroundFPMetric')
    assert config.val_dataloader == config.test_dataloader and config.val_cfg
    assert config.data_root == config.test_dataloader.dataset.data_root
