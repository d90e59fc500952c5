"""However the work is batched, cut into blocks or shared, Grounding DINO's results are the same."""

import pytest
import skimage.data
import torch
import torch.nn.functional as F

from mmdet_ovext.datasets.transforms import SinkPromptTransform
from mmdet_ovext.models.grounding import grounding_dino
from mmdet_ovext.ops import blocks

NAMES = ('cat', 'traffic light', 'sink')
PHOTO = skimage.data.chelsea()
PAIR = dict(num_sinks=24, discard='pair')


def prepare(grounding, model, photo=PHOTO, **options):
    batch = grounding.make_batch([photo], [NAMES], **options)
    batch = model.data_preprocessor(batch)
    return batch['inputs'][0], batch['data_samples'][0]


@pytest.mark.parametrize('pad_size_divisor', [1, 80])
def test_small_blocks_and_batches_change_nothing(grounding, ours, monkeypatch, pad_size_divisor):
    monkeypatch.setattr(ours.data_preprocessor, 'pad_size_divisor', pad_size_divisor)
    expected = grounding.predict(ours, NAMES, sinks=PAIR, per_class=True)
    monkeypatch.setattr(blocks, 'CPU_BLOCK', 2**16)
    monkeypatch.setattr(grounding_dino, 'CPU_BATCH_TOKENS', 1600)  # two prompts, then one
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=PAIR, per_class=True), expected)


def test_tokens_at_the_very_edge_propose_as_in_mmdet(grounding, ours, stock):
    """They lose their features, which happens only on maps that are at least 50 tokens long."""
    strip = PHOTO[100:120]
    assert 0 in ours.embed(*prepare(grounding, ours, strip, size=256)).usable
    grounding.assert_same(*(grounding.predict(m, NAMES, strip, size=256) for m in (ours, stock)))


def test_training_batch_of_unequal_prompts_equals_its_single_runs(grounding, ours, stock):
    captions = ['cat. ', 'traffic light. hot dog stand. bus. ']
    image, sample = prepare(grounding, ours)
    images = torch.stack([image, image.flip(2)])

    @torch.no_grad()
    def encode(model, images, captions):
        text = model.language_model(captions)
        text['embedded'] = model.text_feat_map(text['embedded'])
        inputs, _ = model.pre_transformer(model.extract_feat(images), [sample] * len(images))
        outputs = model.forward_encoder(**inputs, text_dict=text)
        texts = zip(outputs['memory_text'], text['text_token_mask'], strict=True)
        return list(zip(outputs['memory'], [x[mask] for x, mask in texts], strict=True))

    singles = [encode(stock, images[i : i + 1], captions[i : i + 1])[0] for i in range(2)]
    torch.testing.assert_close(encode(ours, images, captions), singles, atol=1e-4, rtol=0)
    assert (encode(stock, images, captions)[0][0] - singles[0][0]).abs().max() > 0.01


def test_prompt_with_as_many_tokens_as_there_are_queries(grounding, ours, stock, monkeypatch):
    """With its sinks held once, it has 20 tokens. For mmdet it has 22, and nothing goes wrong."""
    names = ['cat', 'dog', 'bus', 'car', 'cup', 'bed', 'cow', 'tie']
    monkeypatch.setitem(ours.test_cfg, 'max_per_img', 20 * 8)
    monkeypatch.setitem(stock.bbox_head.test_cfg, 'max_per_img', 20 * 10)
    lengths = []
    with ours.text_feat_map.register_forward_hook(lambda _, __, x: lengths.append(x.size(1))):
        found = grounding.predict(ours, names, sinks=dict(PAIR, num_sinks=2))
    assert lengths == [ours.num_queries]
    expected = grounding.predict_by_hand(stock, names, 2, 'mean')
    grounding.assert_same(found, expected[expected.labels < 8])


def test_compare_sinks_equals_separate_runs(grounding, ours, monkeypatch):
    monkeypatch.setitem(ours.test_cfg, 'max_per_img', 300)
    changes = [dict(discard=rule) for rule in ('pair', 'argmax', 'joint')]
    changes += [dict(PAIR, init='random', seed=3), dict(PAIR, num_sinks=2)]
    variants = [None, *(SinkPromptTransform(**change).settings for change in changes)]
    image, sample = prepare(grounding, ours, per_class=True, sinks=dict(init='brackets'))
    runs = []
    with (
        torch.no_grad(),
        ours.backbone.register_forward_hook(lambda *_: runs.append('backbone')),
        ours.decoder.register_forward_hook(lambda *_: runs.append('prompts')),
    ):
        results = ours.compare_sinks(image, sample, variants)
    assert runs == ['backbone'] + ['prompts'] * 4  # the three rules share one
    assert 'pred_instances' not in sample and sample.sinks['init'] == 'brackets'
    for result, sinks in zip(results, variants, strict=True):
        expected = grounding.predict(ours, NAMES, per_class=True, sinks=sinks)
        assert result.sinks == sinks
        grounding.assert_same(result.pred_instances, expected)


@pytest.mark.parametrize('layer', [0, 1])
def test_attention_maps_are_mmdets_attention(grounding, ours, stock, layer):
    attn, seen = stock.encoder.fusion_layers[layer].attn, []
    with (
        attn.v_proj.register_forward_hook(lambda _, __, x: seen.append(x[0])),
        attn.l_proj.register_forward_hook(lambda _, __, x: seen.append(x[0])),
    ):
        grounding.predict_by_hand(stock, NAMES, 24, 'mean')
    queries, keys = (x.unflatten(1, (attn.num_heads, -1)).transpose(0, 1) for x in seen)
    weights = (keys @ queries.mT * attn.scale).softmax(1)  # (H, T, N)
    # [CLS] cat . traffic light . sink . then 24 sinks and their dots, and [SEP]
    groups = F.one_hot(torch.tensor([4, 0, 4, 1, 1, 4, 2, 4] + [3] * 48 + [4])).T.float()

    with torch.no_grad():
        maps = ours.attention_maps(*prepare(grounding, ours, sinks=PAIR), layer)
    assert [level.shape[2:] for level in maps] == [(16, 24), (8, 12), (4, 6), (2, 3)]
    shares = torch.cat([level.flatten(2) for level in maps], dim=2)
    torch.testing.assert_close(shares, groups @ weights, atol=1e-4, rtol=0)


def test_dots_equal_literal_dots(grounding, ours, stock):
    def add_dots(_, args):
        return ([caption + '. ' * 24 for caption in args[0]],)

    with stock.language_model.register_forward_pre_hook(add_dots):
        expected = grounding.predict(stock, NAMES)
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=dict(PAIR, init='dots')), expected)
    with pytest.raises(AssertionError):
        grounding.assert_same(grounding.predict(ours, NAMES), expected)
