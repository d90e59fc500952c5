import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.ops import box_iou

from mmdet_ovext.models.open_world import ForegroundEstimator, pool_boxes, random_background
from mmdet_ovext.models.open_world.foreground import (
    principal_components,
    reconstruction_error,
    weight_table,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_only_the_middle_of_a_box_is_pooled():
    features = torch.zeros(3, 8, 12)
    features[0] = 1
    features[:, 2:6, 6:10] = torch.tensor([0.0, 3, 4])[:, None, None]
    box = torch.tensor([[4.0, 0, 12, 8]])
    assert pool_boxes(features, box, 0.5)[0].tolist() == pytest.approx([0, 0.6, 0.8])
    whole = torch.tensor([48.0, 48, 64])  # 48 cells around 16
    assert torch.allclose(pool_boxes(features, box, 1)[0], whole / whole.norm())
    assert pool_boxes(features, box[:0], 0.5).shape == (0, 3)


def test_the_autoencoder_reaches_the_optimum_that_the_svd_gives():
    features = torch.randn(200, 12) * torch.linspace(0.2, 3, 12) + 5
    mean = features.mean(dim=0)
    errors = reconstruction_error(features, mean, principal_components(features, 4))
    lost = np.linalg.svd((features - mean).numpy(), compute_uv=False)[4:]
    assert errors.square().sum().item() == pytest.approx((lost**2).sum(), rel=1e-4)


def test_weights_are_the_posterior_of_the_two_distributions():
    laws = stats.exponweib(2, 4, scale=0.45), stats.exponweib(1.5, 8, scale=0.65)
    samples = [torch.tensor(law.rvs(4000, random_state=i)) for i, law in enumerate(laws)]
    errors, weights = weight_table(*samples)
    fg, bg = (law.pdf(errors.numpy()) for law in laws)
    assert weights.numpy() == pytest.approx(fg / (fg + bg), abs=0.04)


def objects(channels, count=300):
    """Features that vary along a few channels, over slight noise on all."""
    features = 0.05 * torch.randn(count, 32)
    features[:, channels] += torch.randn(count, len(channels))
    return features


def test_a_kind_of_object_that_keeps_being_proposed_becomes_foreground():
    known, proposed, background = objects([0, 1]), objects([2, 3]), 0.2 * torch.randn(300, 32)
    before = ForegroundEstimator.fit(known, proposed[:0], background, rank=4)
    after = ForegroundEstimator.fit(known, proposed, background, rank=4)
    assert before(objects([2, 3])).median() < 0.1
    assert after(objects([2, 3])).median() > 0.9
    for estimator in (before, after):
        assert estimator(objects([0, 1])).median() > 0.9
        assert estimator(0.2 * torch.randn(300, 32)).median() < 0.1
    # No error at all, and one far beyond those seen, where both densities are zero.
    assert after(torch.stack([after.mean, after.mean + 1e6])).tolist() == pytest.approx(
        [1, 0], abs=0.01
    )


def test_few_boxes_lower_the_rank_and_too_few_are_refused():
    known, background = objects([0], count=25), torch.randn(25, 32)
    assert ForegroundEstimator.fit(known, known[:0], background, rank=64).basis.shape == (32, 2)
    with pytest.raises(ValueError, match=r'needs 10 base boxes .* has 25 and 9'):
        ForegroundEstimator.fit(known, known, background[:9], rank=64)


def test_background_boxes_keep_their_shape_and_their_distance():
    shapes, taken = torch.tensor([[0.1, 0.4]]), torch.tensor([[0.0, 0, 60, 100]])
    boxes = random_background(shapes, taken, (200, 100), 50, torch.Generator().manual_seed(0))
    assert torch.allclose(boxes[:, 2:] - boxes[:, :2], torch.tensor([20.0, 40]).expand(50, 2))
    assert box_iou(boxes, taken).max() < 0.1
    assert (boxes >= 0).all() and (boxes <= torch.tensor([200, 100] * 2)).all()
    assert not len(random_background(torch.ones(1, 2), taken, (200, 100), 3, torch.Generator()))
