"""Teaching, on drawn tokens: each kind of thing has an axis of the embedding space."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmdet_ovext.models.owl import Example, TokenFeatures, teach, teaching
from mmdet_ovext.models.owl.teaching import apply_lesson

AXES = torch.eye(16)
GROUND, PERSON, POST, CELL, WORD = AXES[:5]
HYDRANT = F.normalize(0.75 * PERSON + 0.66 * POST, dim=0)
BOXES = torch.tensor([[i / 40, 0.4, (i + 0.5) / 40, 0.6] for i in range(40)])


def photo(seed, *things):
    """Token i + 1 shows thing i, and the others the ground."""
    embeddings = GROUND.repeat(40, 1)
    for index, thing in enumerate(things, start=1):
        embeddings[index] = thing
    noise = 0.02 * torch.randn(40, 16, generator=torch.Generator().manual_seed(seed))
    embeddings = F.normalize(embeddings + noise, dim=1)
    return TokenFeatures(BOXES, embeddings, torch.full((40,), -0.7), torch.full((40,), 10.0))


def labelled(seed, *things, box=BOXES[1]):
    return Example(photo(seed, *things), box[None], torch.tensor([0]))


def scores(features, query, lesson):
    return apply_lesson(features, query, lesson)[1].sigmoid()


def test_a_lesson_by_hand():
    features = TokenFeatures(
        boxes=torch.tensor([[0.2, 0.2, 0.4, 0.6]] * 2),
        embeddings=torch.tensor([[1.0, 0], [0.6, 0.8]]),
        shifts=torch.tensor([-0.5, -1]),
        scales=torch.tensor([2.0, 10]),
    )
    lesson = dict(
        centres=torch.tensor([[1.0, 0]]),
        weights=torch.tensor([3.0]),
        support=torch.ones(1),
        box_delta=1.1 * torch.tensor([0.5, 0, 0, math.log(2)]),  # 1 / 1.1 applies at a centre
    )
    boxes, logits = apply_lesson(features, torch.tensor([0.0, 1]), lesson)
    assert_close(logits, torch.tensor([-1 + 3, -2 + 3 * math.exp(-8 * 0.4)]))
    assert_close(boxes[0], torch.tensor([0.3, 0, 0.5, 0.8]))


def test_a_meaningless_name_is_learned():
    lesson = teach({'x': WORD}, [labelled(seed, CELL) for seed in range(3)])['x']
    new = photo(9, PERSON, CELL)
    assert new.logits(WORD).sigmoid().max() < 0.01
    assert (scores(new, WORD, lesson) > 0.2).nonzero().tolist() == [[2]]


def test_the_box_delta_is_learned_and_moves_only_similar_tokens():
    taller = BOXES[1] + torch.tensor([0, -0.05, 0, 0.05])
    lesson = teach({'x': WORD}, [labelled(seed, CELL, box=taller) for seed in range(9)])['x']
    # Nine tokens of IoU 2/3 weigh 4 together, against 1 for no change.
    assert_close(lesson['box_delta'], torch.tensor([0, 0, 0, 0.8 * math.log(1.5)]))
    boxes, _ = apply_lesson(photo(9, CELL, PERSON), WORD, lesson)
    assert boxes[1, 3] - boxes[1, 1] == pytest.approx(0.2 * 1.5**0.8, abs=0.005)
    assert_close(boxes[2], BOXES[2], atol=0.005, rtol=0)


@pytest.mark.parametrize('examples', [[], [labelled(8, PERSON, HYDRANT)]], ids=['alone', 'mixed'])
def test_empty_photos_silence_a_false_alarm(examples):
    lesson = teach({'x': PERSON}, examples, [photo(seed, HYDRANT) for seed in range(3)])['x']
    new = photo(9, HYDRANT, PERSON)
    assert new.logits(PERSON).sigmoid()[1] > 0.5
    hydrant, person = scores(new, PERSON, lesson)[1:3]
    assert hydrant < 0.05 and person > 0.8


def test_a_false_alarm_is_mined_from_many_empty_photos(monkeypatch):
    monkeypatch.setattr(teaching, 'MAX_NEGATIVES', 20)
    empty = [photo(0, HYDRANT), *map(photo, range(1, 50))]
    lesson = teach({'x': PERSON}, [], empty)['x']
    assert len(lesson['centres']) == teaching.MAX_CENTRES
    assert scores(photo(99, HYDRANT), PERSON, lesson).max() < 0.1


def test_photos_with_nothing_to_correct_change_nothing():
    lesson = teach({'x': PERSON}, [], [photo(0)])['x']
    new = photo(9, PERSON)
    boxes, logits = apply_lesson(new, PERSON, lesson)
    assert torch.equal(boxes, new.boxes)
    assert_close(logits, new.logits(PERSON))


def test_a_lesson_depends_on_no_other_name_and_on_no_seed():
    features = photo(0, CELL, PERSON)
    both = teach({'y': PERSON, 'x': WORD}, [Example(features, BOXES[1:3], torch.tensor([1, 0]))])
    with torch.autocast('cpu', torch.bfloat16):
        alone = teach({'x': WORD}, [labelled(0, CELL, PERSON)])
    assert_close(both['x'], alone['x'], atol=0, rtol=0)


def test_a_true_box_without_area_is_harmless():
    lesson = teach({'x': WORD}, [labelled(0, CELL, box=torch.zeros(4))])['x']
    assert all(value.isfinite().all() for value in lesson.values())


def test_bad_input():
    with pytest.raises(ValueError, match='at least one photo'):
        teach({'x': WORD}, [])
    with pytest.raises(ValueError, match='labels must be indices'):
        teach({'x': WORD}, [Example(photo(0), BOXES[:1], torch.tensor([1]))])
