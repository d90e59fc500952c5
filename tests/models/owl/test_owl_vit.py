"""OWL-ViT on its published weights, which the first run downloads."""

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine import Config
from mmengine.runner import Runner
from PIL import Image
from torch.testing import assert_close
from torchvision.ops import box_iou

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.doctor.downloads import missing_downloads
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.compat.cpu_amp import cpu_has_bf16
from mmdet_ovext.models.owl import OWLViT, teach
from mmdet_ovext.ops import linear

REPOSITORY = 'google/owlvit-base-patch32'
PHOTO = Image.fromarray(skimage.data.astronaut()[:400])  # 512 x 400
NAMES = ('human face', 'rocket', 'star-spangled banner')


@pytest.fixture(scope='module')
def inferencer():
    return OVInferencer('owlvit-b32', device='cpu')


@pytest.fixture(scope='module')
def prepared(inferencer):
    return inferencer.prepare(np.asarray(PHOTO)[..., ::-1].copy(), NAMES)


@pytest.fixture(scope='module')
def features(inferencer, prepared):
    with inferencer.running():
        return inferencer.model.token_features(*prepared)


@pytest.fixture
def ask(inferencer, prepared, features, monkeypatch):
    """Predict on the photo, without running the image network again."""
    monkeypatch.setattr(inferencer.model, 'token_features', lambda *_: features)

    def ask(names, **metainfo):
        sample = prepared[1].clone()
        sample.set_metainfo(dict(text=names, **metainfo))
        with inferencer.running():
            return inferencer.model.predict(prepared[0][None], [sample])[0].pred_instances

    return ask


def rows(found, name):
    return torch.column_stack([found.bboxes, found.scores])[[x == name for x in found.label_names]]


def test_logits_and_boxes_equal_transformers(inferencer, prepared, features, monkeypatch):
    network = transformers.OwlViTForObjectDetection.from_pretrained(REPOSITORY).eval()
    inputs = transformers.OwlViTProcessor.from_pretrained(REPOSITORY)(
        text=[[f'a photo of a {name}' for name in NAMES]],
        # Its resize is Pillow's or torchvision's, by version, and they round differently.
        images=PHOTO.resize((768, 768), Image.BICUBIC),
        return_tensors='pt',
    )
    with torch.no_grad():
        theirs = network(**inputs)
    logits, boxes = theirs.logits[0], bbox_cxcywh_to_xyxy(theirs.pred_boxes[0])
    queries = inferencer.model.embed_names(NAMES)

    # Rounding of the pixels and the order of sums each move a very low logit by more than 1e-4.
    monkeypatch.setattr(linear, 'HAS_AVX512', False)
    with inferencer.running():
        alike = inferencer.model.token_features(inputs['pixel_values'][0], prepared[1])
    assert_close(torch.stack([alike.logits(q) for q in queries], 1), logits, atol=1e-4, rtol=0)
    assert_close(alike.boxes, boxes, atol=1e-4, rtol=0)

    ours = torch.stack([features.logits(q) for q in queries], 1)  # our pipeline and fast layers
    assert_close(ours, logits, atol=2e-3, rtol=0)
    assert_close(ours.sigmoid(), logits.sigmoid(), atol=1e-4, rtol=0)
    assert_close(features.boxes, boxes, atol=1e-4, rtol=0)


def test_it_finds_the_face_in_the_photos_pixels(inferencer, ask):
    [[*box, _]] = rows(ask(NAMES, score_floor=inferencer.score_thr), 'human face')
    assert box_iou(torch.tensor([box]), torch.tensor([[178.0, 70, 272, 180]])) > 0.7


def test_a_names_answer_is_bit_for_bit_the_same_in_any_list(inferencer, ask):
    inferencer.model.to('cpu')  # forgets the encoded names
    alone = rows(ask(['rocket']), 'rocket')
    inferencer.model.to('cpu')
    among = ask(['a very long name of a thing', *NAMES, 'cat'], per_class=True)
    assert len(alone) > 100 and torch.equal(rows(among, 'rocket'), alone)


def test_the_floor_drops_boxes_and_changes_no_other(ask):
    whole = ask(NAMES)
    cut = ask(NAMES, score_floor=whole.scores[9].item())
    assert torch.equal(cut.scores, whole.scores[:9]) and torch.equal(cut.bboxes, whole.bboxes[:9])
    assert len(ask(NAMES, score_floor=1)) == 0


def test_the_cap_is_for_each_prompt(inferencer, ask, monkeypatch):
    best = ask(NAMES).scores[:2]
    monkeypatch.setattr(inferencer.model, 'max_per_img', 2)
    assert torch.equal(ask(NAMES).scores, best)
    assert ask(NAMES, per_class=True).labels.bincount().tolist() == [2, 2, 2]


def test_a_name_is_encoded_once(inferencer, ask):
    calls = []
    with inferencer.model.network.owlvit.text_model.register_forward_hook(
        lambda *_: calls.append(1)
    ):
        ask(['space helmet'])
        ask(['Space_Helmet'])
    assert calls == [1]


def test_a_name_is_never_cut(ask):
    assert len(ask([' '.join(['cat'] * 10)]))
    with pytest.raises(ValueError, match='takes 11 tokens, and OWLViT reads names of at most 10'):
        ask([' '.join(['cat'] * 11)])


def test_a_lesson_changes_its_own_name_alone(inferencer, features, ask):
    [query] = inferencer.model.embed_names(['human face'])
    taught = teach({'human face': query}, [], [features])
    names = ['Human_Face', 'rocket']
    before, after = ask(names, per_class=True), ask(names, per_class=True, taught=taught)
    assert rows(after, 'Human_Face')[0, 4] < 0.1 < inferencer.score_thr < before.scores[0]
    assert torch.equal(rows(after, 'rocket'), rows(before, 'rocket'))


@pytest.mark.skipif(not cpu_has_bf16(), reason='this CPU has no bf16 instructions')
def test_scores_and_boxes_are_fp32_under_bf16(inferencer, prepared, features):
    image, sample = prepared
    with torch.no_grad(), torch.autocast('cpu', torch.bfloat16):
        [sample] = inferencer.model.predict(image[None], [sample.clone()])
    found = sample.pred_instances
    assert found.scores.dtype == found.bboxes.dtype == torch.float32
    best = max(features.logits(q).max() for q in inferencer.model.embed_names(NAMES)).sigmoid()
    assert 0 < abs(found.scores[0] - best) < 0.03
    assert (found.scores != found.scores.bfloat16()).float().mean() > 0.9


def test_flip_adds_the_tokens_of_the_mirror_image(inferencer, prepared, monkeypatch):
    monkeypatch.setattr(inferencer.model, 'flip', True)
    image, sample = prepared[0][:, :64, :96], prepared[1].clone()
    sample.set_metainfo(dict(img_shape=(64, 96)))
    with inferencer.running():
        own, mirror = (inferencer.model.token_features(x, sample) for x in (image, image.flip(2)))
    assert own.boxes.shape == (12, 4)
    assert_close(own.embeddings[6:], mirror.embeddings[:6])
    assert_close(own.boxes[6:, [0, 2]], 1 - mirror.boxes[:6, [2, 0]])
    assert_close(own.boxes[6:, [1, 3]], mirror.boxes[:6, [1, 3]])


def test_the_image_network_traces(inferencer):
    network, images = inferencer.model.image_network, torch.randn(2, 1, 3, 64, 64)
    with torch.no_grad():
        traced = torch.jit.trace(network, images[0], check_trace=False)
        assert_close(tuple(traced(images[1])), tuple(network(images[1])), atol=1e-3, rtol=0)


def test_bad_settings_are_named(inferencer, prepared):
    with pytest.raises(ValueError, match='model.template must be a sentence with a {}'):
        OWLViT(repository=REPOSITORY, template='a photo')
    sample = prepared[1].clone()
    sample.set_metainfo(dict(img_shape=(500, 768)))
    with pytest.raises(ValueError, match='multiples of 32 pixels, not 768 x 500'):
        inferencer.model.token_features(prepared[0], sample)


def test_doctor_knows_the_download(inferencer, tmp_path, monkeypatch):
    assert missing_downloads('owlvit-b32') == []
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_CACHE', str(tmp_path))
    assert missing_downloads('owlvit-b32') == [f'hf-hub:{REPOSITORY}']


def test_the_config_runs_the_benchmark(shared, tmp_path, monkeypatch):
    monkeypatch.setenv('OVEXT_BENCHMARK', 'pope')
    monkeypatch.setenv('OVEXT_POPE', str(shared / 'pope'))
    monkeypatch.setattr(Runner, '_log_env', lambda *_: None)
    monkeypatch.setattr(Config, 'pretty_text', '')
    spec = resolve_model('owlvit-b32')
    config = spec.config
    config.test_dataloader.update(batch_size=3, num_workers=0)
    config.test_dataloader.dataset.update(ann_file='instances_val2014_3.json', available_only=True)
    config.update(load_from=spec.weights, work_dir=str(tmp_path), experiment_name='owlvit')
    assert Runner.from_cfg(config).test()['bgfp/AP50'] > 0.3
