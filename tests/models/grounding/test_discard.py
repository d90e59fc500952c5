import pytest
import torch

from mmdet_ovext.models.grounding.discard import select_detections

# Two classes, then two equal sinks.
SCORES = torch.tensor(
    [
        [0.90, 0.20, 0.30, 0.30],  # class 0 wins
        [0.70, 0.10, 0.80, 0.80],  # the sinks win
        [0.15, 0.50, 0.50, 0.50],  # class 1 ties with the sinks
        [0.05, 0.40, 0.02, 0.02],  # class 1 wins, with a low score
    ]
)


def pairs(scores, num_classes, discard, cap):
    rows = select_detections(scores, num_classes, discard=discard, cap=cap)
    values, queries, labels = (column[rows[0] > -torch.inf] for column in rows)
    assert torch.equal(values, scores[queries, labels])
    return list(zip(queries.tolist(), labels.tolist(), strict=True))


@pytest.mark.parametrize(
    ('discard', 'cap', 'expected'),
    [
        ('pair', 5, [(0, 0), (1, 0), (2, 1), (3, 1), (0, 1)]),
        ('argmax', 5, [(0, 0), (2, 1), (3, 1), (0, 1), (2, 0)]),
        ('argmax', 99, [(0, 0), (2, 1), (3, 1), (0, 1), (2, 0), (3, 0)]),
        # The ranking is .9, sink, sink, .7, .5, sink, sink, .4.
        ('joint', 3, [(0, 0)]),
        ('joint', 5, [(0, 0), (1, 0), (2, 1)]),
        ('joint', 7, [(0, 0), (1, 0), (2, 1)]),
        ('joint', 8, [(0, 0), (1, 0), (2, 1), (3, 1)]),
    ],
)
def test_rules_by_hand(discard, cap, expected):
    assert pairs(SCORES, 2, discard, cap) == expected


@pytest.mark.parametrize('discard', ['pair', 'argmax', 'joint'])
def test_rules_agree_without_sinks(discard):
    assert pairs(SCORES[:, :2], 2, discard, 3) == [(0, 0), (1, 0), (2, 1)]


def test_argmax_may_keep_nothing():
    assert pairs(SCORES[1:2], 2, 'argmax', 5) == []


@pytest.mark.parametrize(('crowd', 'kept'), [(12, True), (13, False)])
def test_joint_loses_a_box_once_13_queries_prefer_24_sinks(crowd, kept):
    scores = torch.zeros(900, 25)
    scores[:crowd, 1:] = 0.9
    scores[-1, 0] = 0.8
    assert ((899, 0) in pairs(scores, 1, 'joint', 300)) is kept
    assert pairs(scores, 1, 'argmax', 300)[0] == (899, 0)
