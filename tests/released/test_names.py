"""The names that the docs of 0.3.0 show are where they were."""

import pkgutil

import pytest
from mmdet import registry

from mmdet_ovext import config_path

NAMES = """
    OVInferencer OVInferencer.stream config_path
    apis.calibrate apis.detect_photos apis.measure_confidence apis.pseudo_label apis.read_image
    apis.run_detection apis.save_confidence apis.score_results apis.attention.attention_picture
    apis.benchmark.run_benchmark apis.model_index.resolve_model apis.report.write_report
    apis.runs.load_runs apis.sink_search.format_search apis.sink_search.search_sinks
    checkpoints.load_weights compat.REPAIRS formats.ProbeSource ops.use_fast_layers
    paths.resource_path visualization.draw_detections
"""
TYPES = {
    'DATASETS': ('BaseNovelDataset ProbingDataset'),
    'DATA_SAMPLERS': ('RepeatFactorSampler'),
    'HOOKS': (
        'AtomicCheckpointHook NovelBoostHook NovelClassCheckHook PromptVisualizationHook '
        'StrictLoadHook'
    ),
    'METRICS': ('BackgroundFPMetric BaseNovelMetric'),
    'MODELS': (
        'CLIPResNet CLIPViT DenoisingTextQueryGenerator OLN OWLv2 RoQIsSelector ScaledEMA '
        'SinkGLIP SinkGroundingDINO ViTNeck WildcardMatchingHead'
    ),
    'OPTIMIZERS': ('MuonAdamW'),
    'TRANSFORMS': ('PackOVInputs SamplePresentPrompt SinkPromptTransform'),
}
CONFIGS = """
    _base_/bootstrap.py _base_/datasets/bgfp.py _base_/datasets/ov-coco.py
    _base_/datasets/ov-lvis.py _base_/datasets/ov-voc.py _base_/default_runtime.py
    _base_/models/ov-dquo_clip-r50.py _base_/models/ov-dquo_clip-r50x4.py
    _base_/models/ov-dquo_clip-vit-b16.py _base_/models/ov-dquo_eva02-b16.py
    _base_/models/ov-dquo_eva02-l14.py open_world/oln-mini_clip-r50_ov-voc.py
    open_world/oln_r50-fpn_8xb2-8e_ov-coco.py ov_dquo/ablations/baseline_mini_ov-voc.py
    ov_dquo/ablations/wildcard-denoising_mini_ov-voc.py ov_dquo/ablations/wildcard_mini_ov-voc.py
    ov_dquo/ov-dquo-mini_clip-r50_bgfp-voc.py ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py
    ov_dquo/ov-dquo_clip-r50_8xb4-30e_ov-coco.py ov_dquo/ov-dquo_clip-r50x4_8xb3-30e_ov-coco.py
    ov_dquo/ov-dquo_eva02-b16_8xb4-35e_ov-lvis.py ov_dquo/ov-dquo_eva02-l14_8xb4-35e_ov-lvis.py
    ov_dquo/ov-dquo_eva02-l14_lvis-to-coco.py ov_dquo/ov-dquo_eva02-l14_lvis-to-objects365.py
    ov_dquo/own-data.py ov_dquo/region-prompt_clip-r50_4xb4-5e_ov-coco.py
    ov_dquo/region-prompt_clip-r50_ov-voc.py sinks/gdino-mini_clip-r50_ov-voc.py
    sinks/gdino-mini_sinks_bgfp-voc.py sinks/gdino-t_sinks_bgfp.py sinks/glip-t_sinks_bgfp.py
    sinks/llmdet-b_sinks_bgfp.py sinks/llmdet-l_sinks_bgfp.py sinks/llmdet-t_sinks_bgfp.py
    sinks/mm-gdino-t_bgfp-coco.py sinks/mm-gdino-t_sinks_bgfp-coco.py
    sinks/mm-gdino-t_sinks_bgfp-voc.py sinks/mm-gdino-t_sinks_bgfp.py sinks/omdet-turbo_bgfp.py
    sinks/owlv2_bgfp.py
"""


@pytest.mark.parametrize('name', NAMES.split())
def test_python_names(name):
    assert pkgutil.resolve_name(f'mmdet_ovext.{name}')


def test_registered_types_and_configs():
    for kind, names in TYPES.items():
        assert [name for name in names.split() if name not in getattr(registry, kind)] == []
    assert all(map(config_path, CONFIGS.split()))
