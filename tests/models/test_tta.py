import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.model import BaseModel
from mmengine.structures import InstanceData

from mmdet_ovext.models.tta import PromptTTAModel

NAMES = ('cat', 'dog')


class Detector(BaseModel):
    def forward(self):
        raise NotImplementedError


def view(rows, flip=False, per_class=False):
    """Each row is the left edge of a box of 10 x 10, its score and its label."""
    meta = dict(ori_shape=(10, 100), flip=flip, flip_direction='horizontal', per_class=per_class)
    found = InstanceData(
        bboxes=torch.tensor([[x, 0.0, x + 10, 10] for x, _, _ in rows]).view(-1, 4),
        scores=torch.tensor([score for _, score, _ in rows]),
        labels=torch.tensor([label for _, _, label in rows]).long(),
        label_names=[NAMES[label] for _, _, label in rows],
    )
    return DetDataSample(metainfo=meta, pred_instances=found)


def merge(*views, **options):
    [sample] = PromptTTAModel(module=Detector(), **options).merge_preds([views])
    found = sample.pred_instances
    return list(zip(found.bboxes[:, 0].tolist(), found.label_names, strict=True))


def test_a_mirrored_box_suppresses_its_twin_and_names_are_kept():
    views = view([(0, 0.5, 0), (0, 0.4, 1)]), view([(89, 0.6, 0)], flip=True)
    assert merge(*views) == [(1, 'cat'), (0, 'dog')]


@pytest.mark.parametrize(
    ('per_class', 'expected'),
    [
        (False, [(0, 'cat'), (20, 'cat'), (90 - 50, 'cat')]),  # as many as the first view has
        (True, [(0, 'cat'), (20, 'cat'), (60, 'dog')]),
    ],
)
def test_the_cap_is_for_each_prompt_and_never_below_the_detectors(per_class, expected):
    first = view([(0, 0.9, 0), (20, 0.8, 0), (60, 0.1, 1)], per_class=per_class)
    second = view([(50, 0.7, 0)], flip=True, per_class=per_class)
    assert merge(first, second, max_per_img=1) == expected


def test_views_without_boxes():
    assert merge(view([]), view([], flip=True)) == []
    assert merge(view([]), view([(0, 0.5, 1)], flip=True)) == [(90, 'dog')]
