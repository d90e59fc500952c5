import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config, init_default_scope
from mmengine.model import revert_sync_batchnorm

from mmdet_ovext import config_path


@pytest.fixture
def build_oln():
    """Build the full-size config's OLN, narrowed to 8 channels."""

    def build(**options):
        init_default_scope('mmdet')
        model = Config.fromfile(config_path('open_world/oln_r50-fpn_8xb2-8e_ov-coco.py')).model
        model.backbone.update(depth=18, base_channels=4, stem_channels=4)
        model.neck.update(in_channels=[4, 8, 16, 32], out_channels=8)
        model.rpn_head.update(in_channels=8, feat_channels=8)
        model.roi_head.bbox_roi_extractor.out_channels = 8
        model.roi_head.bbox_head.update(in_channels=8, fc_out_channels=8)
        torch.manual_seed(0)
        return revert_sync_batchnorm(MODELS.build(dict(model, **options)))

    return build
