import pytest
import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from torch.testing import assert_close

from mmdet_ovext.models.ov_dquo.targets import overlaps


@pytest.mark.parametrize('mode', ['iou', 'giou'])
@pytest.mark.parametrize('aligned', [False, True])
def test_overlaps_of_large_boxes_are_mmdets(mode, aligned):
    a, b = torch.rand(2, 3, 9, 4, generator=torch.Generator().manual_seed(0)) * 0.6 + 0.2
    expected = bbox_overlaps(bbox_cxcywh_to_xyxy(a), bbox_cxcywh_to_xyxy(b), mode, aligned)
    assert_close(overlaps(a, b, mode=mode, aligned=aligned), expected, atol=1e-4, rtol=0)


def test_the_epsilon_is_added_to_each_denominator():
    box, apart = torch.tensor([[[0.5, 0.5, 1e-3, 1e-3]], [[0.502, 0.5, 1e-3, 1e-3]]]).double()
    assert overlaps(box, box).item() == pytest.approx(1 / (1 + 1), rel=1e-4)
    assert overlaps(box, apart, mode='giou').item() == pytest.approx(-1 / (3 + 1), rel=1e-4)
