import pytest
import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch.testing import assert_close

from mmdet_ovext.models.ov_dquo.denoising import DenoisingTextQueryGenerator, move_corners

BOX, OTHER = [0.5, 0.5, 0.2, 0.1], [0.3, 0.3, 0.1, 0.1]


def generate(targets, **options):
    """Content reads back as (label, text): both embeddings are their index, in one channel each."""
    torch.manual_seed(0)
    generator = DenoisingTextQueryGenerator(num_classes=2, embed_dims=2, **options)
    generator.label_embedding.weight.data = torch.tensor([[0.0, 0], [1, 0], [2, 0]])
    return generator(targets, torch.tensor([[0.0, 0], [0, 1], [0, 2]]), wildcard_label=2)


def test_corners_move_by_half_sizes_and_stay_in_the_image():
    box = torch.tensor([0.5, 0.5, 0.4, 0.8])  # x from 0.3 to 0.7, y from 0.1 to 0.9
    moved = move_corners(box, torch.tensor([0.5, -1, 1, -0.25]))
    assert_close(bbox_cxcywh_to_xyxy(moved), torch.tensor([0.4, 0, 0.9, 0.8]))
    crossed = move_corners(box, torch.tensor([2, 0, -2, 0]))
    assert crossed[2] == pytest.approx(0.001 / 1.001)


def test_layout_by_hand(make_targets):
    targets = make_targets([(OTHER, 0, 1), (BOX, 2, 0.3), (OTHER, 2, 0.6)], [(BOX, 2, 0.9)])
    queries = generate(targets, num_positives=5, flip_prob=0, box_noise_scale=0)
    assert queries.num_groups == 2
    assert queries.positive.int().tolist() == [[1, 1, 0, 0] * 2, [1, 0, 0, 0] * 2]
    assert_close(queries.weights, torch.tensor([[0.3, 0.6, 1, 1] * 2, [0.9, 1, 1, 1] * 2]))
    assert_close(queries.boxes, torch.tensor([[BOX, OTHER] * 4, [BOX, [0.5] * 4] * 4]))
    assert queries.content.tolist() == [[[2, 2]] * 8, [[2, 2], [0, 0]] * 4]


def test_attention_mask_by_hand(make_targets):
    queries = generate(make_targets([(BOX, 2, 1)]), num_positives=2)
    assert queries.attention_mask(3).int().tolist() == [
        *[[0, 0, 1, 1, 0, 0, 0]] * 2,
        *[[1, 1, 0, 0, 0, 0, 0]] * 2,
        *[[1, 1, 1, 1, 0, 0, 0]] * 3,
    ]


def test_positives_move_less_than_half_a_size_and_negatives_more(make_targets):
    queries = generate(make_targets([(BOX, 2, 1)]), num_positives=2000)
    moved = bbox_cxcywh_to_xyxy(queries.boxes[0]) - bbox_cxcywh_to_xyxy(torch.tensor(BOX))
    shifts = moved / torch.tensor([0.1, 0.05, 0.1, 0.05])
    shifts = shifts.view(-1, 2, 2).mT.reshape(-1, 2, 2, 2)  # group, sign, axis, corner
    positives, negatives = shifts[:, 0].flatten(0, 1), shifts[:, 1].flatten(0, 1)
    negatives = negatives[~((negatives[:, 0] > 0) & (negatives[:, 1] < 0))]  # these crossed
    assert len(negatives) == pytest.approx(3000, abs=150)
    for values, low in ((positives, 0), (negatives, 1)):
        quantiles = values.abs().quantile(torch.tensor([0, 0.5, 1]))
        assert quantiles.tolist() == pytest.approx([low, low + 0.5, low + 1], abs=0.03)
    assert positives.mean() == pytest.approx(0, abs=0.03)


def test_flips_change_any_label_but_only_the_text_of_negatives(make_targets):
    queries = generate(make_targets([(BOX, 2, 1)]), num_positives=6000)
    positives, negatives = queries.content[queries.positive], queries.content[~queries.positive]
    assert (positives[:, 1] == 2).all()
    assert torch.equal(negatives[:, 1], negatives[:, 0])
    for labels in (positives[:, 0], negatives[:, 0]):  # a quarter is redrawn, from three labels
        shares = labels.long().bincount() / 6000
        assert shares.tolist() == pytest.approx([1 / 12, 1 / 12, 10 / 12], abs=0.015)


def test_the_first_known_box_stands_in_when_the_batch_has_no_unknown_one(make_targets):
    targets = make_targets([], [(BOX, 1, 1), (OTHER, 0, 1)], [(OTHER, 0, 1)])
    queries = generate(targets, num_positives=1, flip_prob=0, box_noise_scale=0)
    assert queries.positive.int().tolist() == [[0, 0], [1, 0], [0, 0]]
    assert queries.content[1].tolist() == [[1, 2], [1, 1]]
    assert_close(queries.boxes[1, 0], torch.tensor(BOX))


@pytest.mark.parametrize(('classes', 'rows'), [(1, [0, 2]), (4, [0, 1, 0, 1, 2])])
def test_any_number_of_classes_fits_the_label_table(make_targets, classes, rows):
    torch.manual_seed(0)
    generator = DenoisingTextQueryGenerator(num_classes=2, embed_dims=2, flip_prob=1)
    generator.label_embedding.weight.data = torch.tensor([[0.0, 0], [1, 0], [2, 0]])
    text = torch.tensor([[0.0, label] for label in range(classes + 1)])
    queries = generator(make_targets([(BOX, 0, 1)]), text, classes)
    negatives = queries.content[~queries.positive].long().tolist()
    assert {label: row for row, label in negatives} == dict(enumerate(rows))
