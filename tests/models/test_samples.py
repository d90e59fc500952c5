import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmdet_ovext.models.samples import prompted_names, store_answers


@pytest.mark.parametrize('text', ['can', 'st. bernard', 'cat .'])
def test_string_is_one_class(text):
    assert prompted_names(DetDataSample(metainfo=dict(text=text))) == (text,)


@pytest.mark.parametrize(
    ('fields', 'message'),
    [
        ({}, "list 'text' in its meta_keys"),
        (dict(text='cat . dog'), 'a string is one class'),
        (dict(text='cat. dog.'), 'a string is one class'),
        (dict(text='cat. dog', custom_entities=True), 'a string is one class'),
        (dict(text='the left cat', tokens_positive=-1), "'tokens_positive' is not supported"),
        (dict(text=['cat'], caption_prompt={'cat': {}}), "'caption_prompt' is not supported"),
        (dict(text=['cat', 'Cat']), "'Cat' is repeated"),
        (dict(text=['cat', '']), "'' is blank"),
    ],
)
def test_other_prompts_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        prompted_names(DetDataSample(metainfo=fields))


@pytest.mark.parametrize(
    ('rescale', 'clip', 'box'),
    [
        (False, False, [-25, 12.5, 50, 50]),
        (True, False, [-50, 31.25, 100, 125]),
        (True, True, [0, 31.25, 100, 50]),
    ],
)
def test_answers_are_merged_and_return_from_a_resized_and_padded_input(rescale, clip, box):
    meta = dict(ori_shape=(50, 200), img_shape=(100, 100), scale_factor=(0.5, 0.4), per_class=True)
    sample, boxes = DetDataSample(metainfo=meta), torch.tensor([[-0.25, 0.125, 0.5, 0.5]])
    answers = [
        InstanceData(bboxes=boxes, scores=torch.tensor([score]), labels=torch.tensor([label]))
        for label, score in enumerate([0.25, 0.5])
    ]
    store_answers(sample, answers, ['Cat', 'bus'], rescale=rescale, clip=clip)
    assert sample.pred_instances.bboxes.tolist() == [box, box]
    assert sample.pred_instances.label_names == ['bus', 'Cat']
    assert sample.answered_per_class
