import json
from importlib.resources import files

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from torchvision.ops import box_iou

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.inference.request import make_request
from mmdet_ovext.apis.inference.selection import select_boxes
from mmdet_ovext.media.video import read_video

CAT = files('skimage.data') / 'chelsea.png'
BOXES = [  # name, score, and the left and right of a box that is 10 high
    ('man', 0.9, 0, 10),
    ('person', 0.8, 1, 10),
    ('person', 0.4, 0, 5),  # another person, at an IoU of 0.5 with the man
    ('person', 0.5, 20, 29),
    ('hydrant', 0.3, 20, 30),  # its right name scores less, and under the threshold
    ('person', 0.35, 22, 24),  # in front of the hydrant
    ('hydrant', 0.05, 0, 10),
    ('hydrant', 0.005, 22, 24),  # under the floor
]


@pytest.mark.parametrize(
    'classes, options, expected',
    [
        (['person', 'man'], dict(ignore='hydrant'), 'man .85, person .4, person .35'),
        (['person'], dict(ignore=['man', 'hydrant']), 'person .4, person .35'),
        (['man', 'person', 'hydrant'], {}, 'man .9, person .5, person .4, person .35'),
        (
            ['person', 'man'],
            dict(ignore='hydrant', per_class=True),
            'man .85, person .75, person .4, person .35',
        ),
    ],
)
def test_by_hand(classes, options, expected):
    request = make_request(classes, score_thr=0.32, **options)
    answer = InstanceData(
        bboxes=torch.tensor([[left, 0.0, right, 10] for _, _, left, right in BOXES]),
        scores=torch.tensor([box[1] for box in BOXES]),
        labels=torch.tensor([request.prompt.index(box[0]) for box in BOXES]),
    )
    found = select_boxes([answer], [(0, 0, 30, 10)], request)
    names, scores = zip(*map(str.split, expected.split(',')), strict=True)
    assert found.scores.tolist() == pytest.approx(list(map(float, scores)))
    assert found.label_names == [classes[n] for n in found.labels] == list(names)


def test_a_hydrant_goes_and_the_person_stays(shared):
    frames = read_video(shared / 'fixed_camera/pedestrian.mp4', 40)
    images = [frame.image for frame in frames if frame.index in (360, 960)]
    inferencer, hydrant = OVInferencer(), torch.tensor([[112, 54, 130, 86]])
    for ignore, alarms in ((), 1), ('fire hydrant', 0):
        for result in inferencer(images, 'person', ignore=ignore):
            found = result.pred_instances
            assert (box_iou(found.bboxes, hydrant) > 0.4).sum() == alarms and found.scores[0] > 0.45


def test_numpy_arguments():
    options = dict(ignore=np.array(['dog', 'fox']), min_object=np.int64(100))
    settings = make_request('cat', score_thr=np.float32(0.5), **options).settings
    assert json.loads(json.dumps(settings)).items() >= dict(score_thr=0.5, min_object=100).items()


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
    assert find(['animal', 'cat']).label_names == ['cat']
    assert find('animal', ignore='cat').label_names == find('vehicle').label_names == []
