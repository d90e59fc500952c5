import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision.ops import roi_align

from mmdet_ovext.models.clip import CLIPResNet
from mmdet_ovext.models.clip.roi_align import roi_align_weights


def random_boxes(*shape):
    """Fractions, some reaching outside the image; the first has no width."""
    corner = torch.rand(*shape, 2) * 1.2 - 0.3
    boxes = torch.cat([corner, corner + torch.rand(*shape, 2)], dim=-1)
    boxes[..., 0, 2] = boxes[..., 0, 0]
    return boxes


@pytest.mark.parametrize(('height', 'width', 'bins'), [(10, 10, 7), (25, 6, 3), (1, 4, 2)])
def test_weights_reproduce_torchvisions_roi_align(height, width, bins):
    torch.manual_seed(0)
    feature = torch.randn(5, height, width)
    boxes = random_boxes(50) * torch.tensor([width, height] * 2)
    expected = roi_align(feature[None], [boxes], bins, aligned=True).flatten(2).mT
    actual = roi_align_weights(boxes, height, width, bins) @ feature.flatten(1).T
    assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def test_c5_embeddings_equal_attention_over_resampled_keys_and_values(backbone, oracle):
    torch.manual_seed(0)
    boxes = random_boxes(2, 300)
    # The second image covers 100 x 65 pixels of 160 x 128, which touch 4 x 3 cells of 5 x 4.
    _, regions = backbone(torch.randn(2, 3, 128, 160), [(128, 160), (65, 100)])
    rois = list(boxes * torch.tensor([[[5, 4, 5, 4]], [[4, 3, 4, 3]]]))

    pool = oracle.visual.attnpool
    q, k, v = (
        roi_align(p(regions.c5.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), rois, 3, aligned=True)
        .flatten(2)
        .mT
        for p in (pool.q_proj, pool.k_proj, pool.v_proj)
    )
    q = q.mean(dim=1, keepdim=True) + pool.positional_embedding[:1] @ pool.q_proj.weight.T
    k = k + pool.positional_embedding[1:] @ pool.k_proj.weight.T
    v = v + pool.positional_embedding[1:] @ pool.v_proj.weight.T
    q, k, v = (x.unflatten(-1, (pool.num_heads, -1)).transpose(1, 2) for x in (q, k, v))
    expected = F.normalize(pool.c_proj(F.scaled_dot_product_attention(q, k, v).flatten(1)))
    assert_close(regions.coarse(boxes).flatten(0, 1), expected, atol=1e-4, rtol=1e-4)


def test_c4_embedding_of_the_whole_image_is_clips_image_embedding(backbone, oracle):
    torch.manual_seed(0)
    images = torch.randn(2, 3, 96, 96)
    _, regions = backbone(images, [(96, 96)] * 2)
    boxes = torch.tensor([[0, 0, 0.5, 0.5]] * 40 + [[0, 0, 1, 1]]).expand(2, -1, -1)
    expected = oracle.encode_image(images, normalize=True)
    assert_close(regions.fine(boxes)[:, -1], expected, atol=1e-5, rtol=1e-4)


def test_c4_embeddings_equal_the_last_stage_on_each_roi_align(backbone, oracle):
    torch.manual_seed(0)
    boxes = random_boxes(2, 60)
    boxes[:, 1] += 2  # wholly outside
    _, regions = backbone(torch.randn(2, 3, 256, 320), [(256, 320), (130, 200)])
    rois = list(boxes * torch.tensor([[[20, 16, 20, 16]], [[13, 9, 13, 9]]]))
    maps = oracle.visual.layer4(roi_align(regions.c4, rois, 6, aligned=True))
    expected = F.normalize(oracle.visual.attnpool(maps)).unflatten(0, (2, 60))
    assert_close(regions.fine(boxes), expected, atol=1e-5, rtol=1e-4)
    with torch.autocast('cpu', dtype=torch.bfloat16):
        assert_close(regions.fine(boxes[:, :4]), expected[:, :4], atol=0.03, rtol=0)


def test_a_changed_region_prompt_is_projected_anew(backbone, tiny_clip):
    torch.manual_seed(0)
    image, boxes = torch.randn(1, 3, 96, 96), random_boxes(1, 5)
    unused = CLIPResNet(tiny_clip)
    before = backbone(image, [(96, 96)])[1].coarse(boxes)
    for model in (backbone, unused):
        model.region_prompt.data.mul_(-3)  # as EMAHook swaps weights, unseen by autograd
    after, expected = (model(image, [(96, 96)])[1].coarse(boxes) for model in (backbone, unused))
    assert torch.equal(after, expected) and not torch.equal(after, before)
