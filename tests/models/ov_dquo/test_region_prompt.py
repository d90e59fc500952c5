import open_clip
import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import init_default_scope
from mmengine.structures import InstanceData
from torch.testing import assert_close

from mmdet_ovext.checkpoints import load_weights
from mmdet_ovext.models.clip import CLIPResNet

NAMES = ('cat', 'bus')
BOXES = torch.tensor([[0.0, 0, 48, 96], [48, 0, 96, 96], [24, 24, 72, 72]])
KEY = 'attnpool.positional_embedding'


@pytest.fixture
def learner(tiny_clip):
    init_default_scope('mmdet')
    backbone = dict(type='CLIPResNet', model_name=tiny_clip, templates='a {}')
    return MODELS.build(dict(type='RegionPromptLearner', backbone=backbone))


def batch(labels):
    """One image with a box for each label."""
    sample = DetDataSample(
        metainfo=dict(text=NAMES, img_shape=(96, 96), ori_shape=(48, 48), scale_factor=(2, 2))
    )
    labels = torch.tensor(labels).long()
    sample.gt_instances = InstanceData(
        bboxes=BOXES[: len(labels)], labels=labels, weights=torch.ones(len(labels))
    )
    return torch.randn(1, 3, 96, 96, generator=torch.Generator().manual_seed(0)), [sample]


def logits_of(backbone):
    _, regions = backbone(batch([])[0], [(96, 96)])
    return 100 * regions.coarse(BOXES[None] / 96)[0] @ backbone.text(NAMES).T


@pytest.mark.parametrize('labels', [[], [-1], [1, 0, -1]])
def test_the_loss_is_the_cross_entropy_of_the_known_boxes(learner, labels):
    expected = torch.tensor(0.0)
    if len(labels) == 3:
        expected = F.cross_entropy(logits_of(learner.backbone)[:2], torch.tensor([1, 0]))
    loss = learner.loss(*batch(labels))['loss_prompt']
    assert_close(loss, expected, atol=1e-4, rtol=1e-4)
    loss.backward()
    assert learner.backbone.region_prompt.grad.any() == (len(labels) == 3)


def test_a_checkpoint_is_a_prompt_that_names_the_boxes_as_learned(learner, tiny_clip, tmp_path):
    assert logits_of(learner.backbone)[:2].argmax(dim=1).tolist() != [1, 0]
    optimizer = torch.optim.Adam(learner.parameters(), 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        learner.loss(*batch([1, 0]))['loss_prompt'].backward()
        optimizer.step()
    torch.save({'state_dict': learner.state_dict()}, tmp_path / 'prompt.pth')
    prompted = CLIPResNet(tiny_clip, templates='a {}', region_prompt=str(tmp_path / 'prompt.pth'))
    prompted.init_weights()
    assert logits_of(prompted)[:2].argmax(dim=1).tolist() == [1, 0]

    with torch.no_grad():
        found = learner.predict(*batch([1, 0]))[0].pred_instances
    expected = logits_of(prompted)[:2].softmax(dim=1).flatten().sort(descending=True)
    assert_close(found.scores, expected.values, atol=1e-4, rtol=0)
    assert_close(found.bboxes, BOXES[expected.indices // 2] / 2)
    assert torch.equal(found.labels, expected.indices % 2)


def test_a_file_in_coras_layout_also_prompts_the_pool_behind_c4(tiny_clip, tmp_path):
    clip = open_clip.create_model(tiny_clip).eval().requires_grad_(False)
    table = clip.visual.attnpool.positional_embedding.normal_()
    torch.save({KEY: table}, tmp_path / 'cora.pth')
    image, _ = batch([])
    backbone = CLIPResNet(tiny_clip, region_prompt=str(tmp_path / 'cora.pth'))
    backbone.init_weights()
    _, regions = backbone(image, [(96, 96)])
    whole = regions.fine(torch.tensor([[[0.0, 0, 1, 1]]]))[0]
    assert_close(whole, clip.encode_image(image, normalize=True), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize('state', [{KEY: torch.zeros(1, 256)}, {'level_embed': torch.zeros(2)}])
def test_another_file_is_refused(tiny_clip, tmp_path, state):
    torch.save(state, tmp_path / 'other.pth')
    with pytest.raises(ValueError, match=r'other.pth is no region prompt.*\(10, 256\)'):
        CLIPResNet(tiny_clip, region_prompt=str(tmp_path / 'other.pth')).init_weights()


def test_a_checkpoint_needs_no_prompt_file_and_must_agree_with_a_fixed_one(tiny_clip, tmp_path):
    table, file = torch.full((10, 256), 0.1), tmp_path / 'cora.pth'
    torch.save({'region_prompt': table.half()}, tmp_path / 'published.pth')

    def load():
        backbone = CLIPResNet(tiny_clip, region_prompt=str(file))
        load_weights(backbone, tmp_path / 'published.pth')
        return backbone.region_prompt

    assert torch.equal(load(), table.half().float())
    with pytest.raises(FileNotFoundError, match='cora.pth'):  # but training does need it
        CLIPResNet(tiny_clip, region_prompt=str(file)).init_weights()
    torch.save({KEY: table}, file)
    assert torch.equal(load(), table.half().float())
    torch.save({KEY: -table}, file)
    with pytest.raises(ValueError, match='another region prompt than .*cora.pth'):
        load()


def test_a_batch_with_two_class_lists_is_refused(learner):
    (image, [first]), (_, [second]) = batch([0]), batch([0])
    second.set_metainfo(dict(text=NAMES[::-1]))
    with pytest.raises(ValueError, match='must have the same classes'):
        learner.loss(image.repeat(2, 1, 1, 1), [first, second])
