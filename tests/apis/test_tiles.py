import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from PIL import Image

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import calibrate, detect_photos
from mmdet_ovext.apis.inference.request import Request
from mmdet_ovext.apis.inference.selection import select_boxes
from mmdet_ovext.apis.inference.tiles import tile_windows


def test_windows_by_hand():
    assert tile_windows(1400, 500, 800) == [
        (0, 0, 1400, 500),
        (0, 0, 800, 500),
        (600, 0, 1400, 500),
    ]
    assert tile_windows(870, 300, 800) == [(0, 0, 870, 300)]
    assert len(tile_windows(3840, 2160, 800)) == 1 + 6 * 3 + 2


def test_an_object_of_any_size_lies_whole_in_a_window_that_shows_it():
    rng = np.random.default_rng(0)
    for _ in range(300):
        width, height = rng.integers(600, 5000, 2).tolist()
        size = int(rng.integers(100, 600))
        x, y = rng.integers(0, [width - size, height - size])
        windows = np.array(tile_windows(width, height, 800))
        holds = (windows[:, :2] <= [x, y]).all(1) & (windows[:, 2:] >= [x + size, y + size]).all(1)
        assert (windows[holds, 2:] - windows[holds, :2]).max(1).min() <= 13.2 * size


def seen_in(window, objects, rng):
    """A detector that boxes what shows of each object, with noise, if that is large enough."""
    low, high = torch.tensor(window[:2] * 2), torch.tensor(window[2:] * 2)
    boxes = objects.clamp(low, high) - low
    sides = boxes[:, 2:] - boxes[:, :2]
    boxes = boxes[(sides.amin(1) > 20) & (sides.amax(1) > (high - low).max() / 14)]
    scores = torch.tensor(rng.uniform(0.3, 0.9, len(boxes))).float()
    boxes = boxes + torch.tensor(rng.uniform(-2, 2, boxes.shape)).float()
    return InstanceData(bboxes=boxes, scores=scores, labels=torch.zeros(len(boxes)).long())


@pytest.mark.parametrize('seed', range(20))
def test_each_object_gets_one_whole_box(seed):
    rng, windows = np.random.default_rng(seed), tile_windows(3840, 2160, 800)
    cells = np.stack(np.meshgrid(np.arange(5) * 768, np.arange(3) * 720), -1).reshape(-1, 2)
    sizes = rng.uniform(100, 700, (len(cells), 1)) * rng.uniform(0.7, 1, (len(cells), 2))
    corners = cells + rng.uniform(0, 1, sizes.shape) * (715 - sizes)
    objects = torch.tensor(np.hstack([corners, corners + sizes])).float()
    answers = [seen_in(window, objects, rng) for window in windows]
    found = select_boxes(answers, windows, Request(('thing',), score_thr=0, one_box=True))
    errors = (found.bboxes[:, None] - objects).abs().amax(-1)
    assert len(found) == len(objects) and errors.amin(0).max() < 0.03 * 800
    assert found.scores[0] == max(answer.scores.max() for answer in answers if len(answer))


def test_neighbours_and_other_classes_stay_apart_at_a_seam():
    windows = [(0, 0, 1400, 500), (0, 0, 800, 500), (600, 0, 1400, 500)]
    pair = torch.tensor([[640.0, 100, 740, 300], [665, 100, 765, 300]])  # IoU 0.6

    def answer(boxes, scores, labels):
        return InstanceData(bboxes=boxes, scores=torch.tensor(scores), labels=torch.tensor(labels))

    answers = [
        answer(pair[:1], [0.2], [1]),
        answer(pair, [0.9, 0.6], [0, 0]),
        answer(pair - torch.tensor([600, 0, 600, 0]), [0.7, 0.8], [0, 0]),
    ]
    for per_class, scores in (False, [0.9, 0.8]), (True, [0.9, 0.8, 0.2]):
        request = Request(('a', 'b'), per_class, 0, one_box=not per_class)
        assert select_boxes(answers, windows, request).scores.tolist() == pytest.approx(scores)


def test_a_part_that_another_tile_shows_whole_is_no_second_object():
    windows = [(0, 0, 1400, 500), (0, 0, 800, 500), (600, 0, 1400, 500)]
    boxes = [
        torch.zeros(0, 4),
        torch.tensor([[500.0, 100, 700, 300]]),
        torch.tensor([[30.0, 100, 100, 170]]),
    ]
    for label, count in (0, 1), (1, 2):  # a dog's head, or a ball in its mouth
        answers = [
            InstanceData(
                bboxes=x, scores=torch.full([len(x)], score), labels=torch.full([len(x)], n)
            )
            for x, score, n in zip(boxes, (0.0, 0.8, 0.4), (0, 0, label), strict=True)
        ]
        found = select_boxes(answers, windows, Request(('dog', 'ball'), score_thr=0, one_box=True))
        assert len(found) == count and found.bboxes[0].tolist() == [500, 100, 700, 300]


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """A red dot that the shrunken whole picture loses, where two tiles overlap."""
    monkeypatch.chdir(tmp_path)
    picture = Image.new('RGB', (2000, 1000))
    picture.paste('red', (701, 301, 705, 305))
    picture.save('scene.png')
    return 'scene.png'


def test_a_small_object_is_found_once_and_the_size_is_said_once(scene, color_model, caplog):
    inferencer = OVInferencer(color_model(smallest_object=0.2))
    assert [len(x.pred_instances) for x in inferencer([scene] * 2, 'red')] == [0, 0]
    [note] = caplog.messages
    assert 'In a picture of 2000 x 1000' in note and 'from about 140 pixels' in note
    [result] = inferencer(scene, 'red', min_object=160)
    assert result.pred_instances.bboxes.tolist() == [pytest.approx([701, 301, 705, 305], abs=1.5)]
    assert result.ori_shape == (1000, 2000)


def test_too_many_tiles_are_refused_before_the_run(scene, color_model, film, tmp_path):
    Image.new('RGB', (50, 50)).save('a.png')
    config = color_model(smallest_object=0.2)
    message = r'scene.png: .* 2000 x 1000 would need over 7,\d+ tiles'
    with pytest.raises(ValueError, match=message):
        detect_photos(['a.png', scene], 'red', 'out', model=config, min_object=4)
    with pytest.raises(ValueError, match=message):
        calibrate(['a.png', scene], 'red', 0.96, 'out.json', model=config, min_object=4)
    with pytest.raises(ValueError, match='v.mp4: .* tiles'):
        detect_photos(
            ['a.png', film('v.mp4', [Image.open(scene)])], 'red', 'out', model=config, min_object=4
        )
    with pytest.raises(ValueError, match='min_object must be 4 pixels or more, got 0.1'):
        detect_photos(scene, 'red', 'out', model='never loaded', min_object=0.1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ['a.png', scene, 'v.mp4']
