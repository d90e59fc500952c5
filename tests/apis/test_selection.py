from importlib.resources import files

import pytest
import torch
from mmengine.structures import InstanceData

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.inference.request import make_request
from mmdet_ovext.apis.inference.selection import select_boxes

CAT = files('skimage.data') / 'chelsea.png'
BOXES = [  # name, score, and the left and right of a box that is 10 high
    ('man', 0.9, 0, 10),
    ('person', 0.8, 1, 10),
    ('hydrant', 0.7, 20, 30),
    ('person', 0.6, 20, 26),  # IoU 0.6 with the hydrant
    ('hydrant', 0.5, 0, 10),  # loses to the man, so it takes nothing from the next
    ('person', 0.4, 0, 6),
    ('person', 0.35, 22, 24),  # in front of the hydrant
]


@pytest.mark.parametrize(
    'classes, options, kept',
    [
        (['person', 'man', 'hydrant'], {}, [0, 2, 3, 5, 6]),
        (['person', 'man', 'hydrant'], dict(per_class=True), [0, 1, 2, 3, 4, 5, 6]),
        (['person', 'man'], dict(ignore='hydrant'), [0, 5, 6]),
        (['person', 'man'], dict(ignore='hydrant', per_class=True), [0, 1, 5, 6]),
        (['person'], dict(ignore=['man', 'hydrant']), [6]),
    ],
)
def test_by_hand(classes, options, kept):
    request = make_request(classes, score_thr=0.3, **options)
    answer = InstanceData(
        bboxes=torch.tensor([[left, 0.0, right, 10] for _, _, left, right in BOXES]),
        scores=torch.tensor([box[1] for box in BOXES]),
        labels=torch.tensor([request.prompt.index(box[0]) for box in BOXES]),
    )
    found = select_boxes([answer], [(0, 0, 30, 10)], request)
    assert found.scores.tolist() == pytest.approx([BOXES[n][1] for n in kept])
    assert found.label_names == [classes[n] for n in found.labels] == [BOXES[n][0] for n in kept]


def test_a_class_cannot_be_ignored_too():
    with pytest.raises(ValueError, match="'Fire_Hydrant' is both a class and ignored"):
        make_request(['person', 'fire hydrant'], ignore=['Fire_Hydrant'])


@pytest.mark.parametrize('model', ['owlvit-b32', 'ov-dquo-mini'])
def test_related_names_give_one_box_that_scores_no_lower(model):
    inferencer = OVInferencer(model)

    def find(*args, **options):
        return inferencer(CAT, *args, **options)[0].pred_instances

    alone, together = find('cat'), find(['cat', 'tabby cat', 'house cat', 'kitten'])
    assert len(together) == len(alone) and together.scores[0] >= 0.9 * alone.scores[0]
    mistaken = find('tiger', score_thr=0.01).scores[0].item()
    assert not len(find('tiger', score_thr=mistaken * 0.99, ignore='cat'))


def test_a_general_name_finds_its_members_and_yields_to_them():
    inferencer = OVInferencer('owlvit-b32')

    def find(classes, **options):
        return inferencer(CAT, classes, **options)[0].pred_instances

    for name in ('animal', 'Animals'):
        assert find(name).scores.tolist() == pytest.approx(find('cat').scores.tolist(), abs=0.01)
    assert (
        find(['animal', 'cat']).label_names == find('cat', ignore='animal').label_names == ['cat']
    )
    assert find('animal', ignore='cat').label_names == find('vehicle').label_names == []
