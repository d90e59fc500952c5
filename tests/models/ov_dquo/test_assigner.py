import itertools
import math

import pytest
import torch
from torchvision.ops import box_convert, generalized_box_iou

from mmdet_ovext.models.ov_dquo.assigner import ConditionalAssigner, focal_cost

LEFT, NEAR_LEFT, RIGHT = [0.2, 0.5, 0.2, 0.2], [0.25, 0.5, 0.2, 0.2], [0.8, 0.5, 0.2, 0.2]


def assign(boxes, targets, labels, **options):
    """Return the label of each query's target, or None."""
    boxes = torch.tensor(boxes)[None, None]
    labels = None if labels is None else torch.tensor([labels])
    matched = ConditionalAssigner().assign(boxes[..., 0] * 0, boxes, targets, labels, **options)
    return [
        int(c) if ok else None
        for c, ok in zip(matched.labels[0, 0], matched.valid[0, 0], strict=True)
    ]


def test_focal_cost_by_hand():
    assert focal_cost(torch.tensor(0.0)) == pytest.approx((0.25 - 0.75) * 0.25 * math.log(2))


def test_a_worse_box_of_the_right_text_beats_a_perfect_one_of_another(make_targets):
    targets = make_targets([(LEFT, 1, 1)])
    assert assign([LEFT, NEAR_LEFT], targets, [0, 1]) == [None, 1]
    assert assign([LEFT, NEAR_LEFT], targets, None) == [1, None]


def test_unknown_boxes_go_to_wildcard_queries_only(make_targets):
    targets = make_targets([(LEFT, 2, 0.5), (RIGHT, 0, 1)])
    assert assign([LEFT, NEAR_LEFT, RIGHT, RIGHT], targets, [0, 2, 2, 0]) == [None, 2, None, 0]


def test_a_target_that_no_query_of_its_text_reaches_supervises_nothing(make_targets):
    assert assign([LEFT, RIGHT], make_targets([(LEFT, 1, 1)]), [0, 1]) == [None, None]


def test_a_reachable_target_may_take_a_far_query_but_never_a_forbidden_one(make_targets):
    targets = make_targets([(LEFT, 1, 1), (LEFT, 1, 1), (LEFT, 1, 1)])
    assert assign([LEFT, RIGHT, LEFT], targets, [1, 1, 0]) == [1, 1, None]


def test_repeats(make_targets):
    targets = make_targets([(LEFT, 1, 1)])
    assert assign([RIGHT, LEFT, NEAR_LEFT], targets, None, repeats=2) == [None, 1, 1]


def test_an_image_without_boxes(make_targets):
    assert assign([LEFT, RIGHT], make_targets([]), [0, 0]) == [None, None]


@pytest.mark.parametrize('seed', range(5))
def test_each_layer_and_image_gets_the_optimum_of_a_full_search(seed, make_targets):
    torch.manual_seed(seed)
    logits, boxes = torch.randn(2, 2, 5) * 2, torch.rand(2, 2, 5, 4) / 2 + 0.1
    wanted = [torch.rand(count, 4) / 2 + 0.1 for count in (2, 3)]
    targets = make_targets(*[[(box.tolist(), 0, 1) for box in image] for image in wanted])
    matched = ConditionalAssigner().assign(logits, boxes, targets)

    for layer, image in itertools.product(range(2), repeat=2):
        p, a, b = logits[layer, image, :, None].sigmoid(), boxes[layer, image], wanted[image]
        focal = -0.25 * (1 - p) ** 2 * p.log() + 0.75 * p**2 * (1 - p).log()
        giou = generalized_box_iou(*(box_convert(x, 'cxcywh', 'xyxy') for x in (a, b)))
        cost = 2 * focal + 5 * (a[:, None] - b).abs().sum(dim=-1) - 2 * giou
        choices = [list(choice) for choice in itertools.permutations(range(5), len(b))]
        best = choices[torch.stack([cost[choice].trace() for choice in choices]).argmin()]
        assert matched.valid[layer, image].nonzero()[:, 0].tolist() == sorted(best)
        assert torch.equal(matched.boxes[layer, image, best], b)
