"""OWLv2 and OmDet-Turbo, tiny and seeded, against transformers' processor and post-processor."""

import json
import shutil
import socket
import string
from types import SimpleNamespace

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from mmdet.apis import DetInferencer
from mmengine import Config
from mmengine.runner import Runner
from PIL import Image
from safetensors.torch import load_file, save_file

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.models.comparison import OmDetTurbo

NAMES = ['cat', 'red bus', 'dog']
PHOTO = Image.fromarray(skimage.data.chelsea())  # 451 x 300
TOWER = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)


def spelling_tokenizer(folder):
    """CLIP's tokenizer with one token for each letter."""
    letters = ',.' + string.ascii_lowercase
    tokens = ['!', *letters, *(f'{c}</w>' for c in letters), '<|startoftext|>', '<|endoftext|>']
    (folder / 'vocab.json').write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / 'merges.txt').write_text('#version: 0.2\n')
    return transformers.CLIPTokenizer.from_pretrained(folder, model_max_length=16)


def make_owlv2(tokenizer, text):
    config = transformers.Owlv2Config(
        text_config=text,
        vision_config=dict(TOWER, image_size=64, patch_size=8),
        projection_dim=16,
    )
    images = transformers.Owlv2ImageProcessor(size=dict(height=64, width=64))
    return transformers.Owlv2ForObjectDetection(config), transformers.Owlv2Processor(
        images, tokenizer
    )


def make_omdet_turbo(tokenizer, text):
    swin = transformers.SwinConfig(
        embed_dim=8, depths=[1] * 3, num_heads=[1] * 3, window_size=2, out_indices=[1, 2, 3]
    )
    config = transformers.OmDetTurboConfig(
        text_config=dict(text, model_type='clip_text_model', max_position_embeddings=77),
        backbone_config=swin,
        backbone=None,
        use_timm_backbone=False,
        apply_layernorm_after_vision_backbone=False,
        encoder_in_channels=[8, 16, 32],
        num_queries=30,
        decoder_num_layers=2,
        disable_custom_kernels=True,
        **dict.fromkeys(('text_projection_in_dim', 'text_projection_out_dim'), 16),
        **dict.fromkeys(('class_embed_dim', 'task_encoder_hidden_dim'), 16),
        **dict.fromkeys(('encoder_dim_feedforward', 'decoder_dim_feedforward'), 16),
        **dict.fromkeys(('encoder_hidden_dim', 'decoder_hidden_dim'), 32),
        vision_features_channels=[32] * 3,
    )
    images = transformers.DetrImageProcessor(size=dict(height=64, width=64), do_pad=False)
    return transformers.OmDetTurboForObjectDetection(config), transformers.OmDetTurboProcessor(
        images, tokenizer
    )


@pytest.fixture(scope='module')
def models(tmp_path_factory):
    """By name: transformers' network and processor, the folder they saved, and ours on it."""
    models = {}
    for name, make in (('owlv2', make_owlv2), ('omdet-turbo', make_omdet_turbo)):
        folder = tmp_path_factory.mktemp(name)
        tokenizer = spelling_tokenizer(tmp_path_factory.mktemp('tokenizer'))
        ends = dict(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
        network, processor = make(tokenizer, dict(TOWER, vocab_size=len(tokenizer), **ends))
        generator = torch.Generator().manual_seed(0)
        for key, parameter in sorted(network.named_parameters()):
            noise = torch.randn(parameter.shape, generator=generator)
            if parameter.dim() > 1:
                parameter.data = noise / parameter[0].numel() ** 0.5
            else:
                parameter.data = 0.1 * noise + key.endswith('weight')
        network.save_pretrained(folder)
        processor.save_pretrained(folder)
        processor = type(processor).from_pretrained(folder)  # 5.0 then resizes with torchvision
        ours = OVInferencer(name, folder, 'cpu')
        models[name] = SimpleNamespace(
            network=network.eval(), processor=processor, folder=folder, ours=ours
        )
    return models


@pytest.fixture(params=['owlv2', 'omdet-turbo'])
def name(request):
    return request.param


@torch.no_grad()
def theirs(model, names, photo=PHOTO, first_label=0):
    """Return transformers' answer to one prompt, as rows of score, label and box in the photo."""
    outputs = model.network(**model.processor(images=photo, text=[names], return_tensors='pt'))
    [found] = model.processor.post_process_grounded_object_detection(
        outputs, threshold=0.0, target_sizes=[photo.size[::-1]]
    )
    size = torch.tensor(photo.size * 2)
    boxes = found['boxes'].clamp(min=0).minimum(size)
    table = torch.column_stack([found['scores'], found['labels'] + first_label, boxes / size])
    return table[(table[:, 2:4] < 1).all(1)]  # the rest lies in OWLv2's padding


def rows(found, photo=PHOTO):
    return torch.column_stack(
        [found.scores, found.labels, found.bboxes / torch.tensor(photo.size * 2)]
    )


def ours(model, names, photo=PHOTO, **options):
    [sample] = model.ours(photo, names, score_thr=0, **options)
    assert sample.pred_instances.label_names == [names[i] for i in sample.pred_instances.labels]
    return rows(sample.pred_instances, photo)


def assert_same(actual, expected):
    assert len(actual) == len(expected) > 0
    close = torch.cdist(actual, expected, p=torch.inf) < 1e-4
    assert close.any(0).all() and close.any(1).all()


def one_by_one(model, names, photo=PHOTO):
    return torch.cat([theirs(model, [name], photo, label) for label, name in enumerate(names)])


@pytest.mark.parametrize('photo', [PHOTO, PHOTO.rotate(90, expand=True)], ids=['wide', 'tall'])
def test_per_class_equals_one_call_for_each_class(models, name, photo):
    model = models[name]
    assert_same(ours(model, NAMES, photo, per_class=True), one_by_one(model, NAMES, photo))


def test_a_phrase_with_punctuation_is_one_class(models, name):
    phrase = ['st. jo, a cat.']
    assert_same(ours(models[name], phrase), theirs(models[name], phrase))


def test_the_image_is_encoded_once(models, name):
    network, calls = models[name].ours.model.network, []
    encoder = network.owlv2.vision_model if name == 'owlv2' else network.encoder
    with encoder.register_forward_hook(lambda *_: calls.append(1)):
        ours(models[name], NAMES, per_class=True)
    assert calls == [1]


@pytest.mark.usefixtures('unmerged')
def test_the_cap_is_for_each_prompt(models, name, monkeypatch):
    model = models[name]
    whole, each = ours(model, NAMES), ours(model, NAMES, per_class=True)
    monkeypatch.setattr(model.ours.model, 'max_per_img', 2)
    assert_same(ours(model, NAMES), whole[:2])
    best = torch.cat([each[each[:, 1] == label][:2] for label in range(3)])
    assert_same(ours(model, NAMES, per_class=True), best)


@pytest.mark.usefixtures('unmerged')
def test_owlv2_keeps_every_name_of_a_box(models):
    assert_same(ours(models['owlv2'], NAMES), one_by_one(models['owlv2'], NAMES))


@pytest.mark.usefixtures('unmerged')
def test_omdet_asks_for_a_list_in_as_few_sentences_as_hold_it(models):
    model = models['omdet-turbo']
    assert_same(ours(model, NAMES), theirs(model, NAMES))
    # 'detect' and the two ends take 8 of the 77 tokens, and a name with its comma takes 23.
    names = [letter * 22 for letter in 'abcd']
    expected = [theirs(model, names[:3]), theirs(model, names[3:], first_label=3)]
    assert_same(ours(model, names), torch.cat(expected))


def test_names_are_read_without_case_or_underscores_and_never_cut(models, name):
    assert_same(ours(models[name], ['Red_Bus']), theirs(models[name], ['red bus']))
    with pytest.raises(ValueError, match="'x{80}' takes 8[02] tokens"):
        ours(models[name], ['cat', 'x' * 80])


def test_sinks_are_an_error(models, name, tmp_path):
    with pytest.raises(ValueError, match='has no attention sinks'):
        OVInferencer(name, models[name].folder, 'cpu', sinks=24)
    config = resolve_model(name, models[name].folder).config
    config.test_dataloader.dataset.pipeline.append(dict(type='SinkPromptTransform'))
    inferencer = DetInferencer(config, str(models[name].folder), 'cpu', show_progress=False)
    with pytest.raises(ValueError, match='ignores attention sinks'):
        inferencer(np.asarray(PHOTO), texts=[NAMES])


@pytest.mark.parametrize(
    ('value', 'fault'), [(None, 'missing'), (torch.ones(1, 1, 1), 'of the wrong shape')]
)
def test_loading_is_strict(models, name, tmp_path, value, fault):
    config = resolve_model(name, models[name].folder).config
    config.dump(tmp_path / 'config.py')
    state = load_file(models[name].folder / 'model.safetensors')
    key = max(key for key in state if key.endswith('weight'))
    for change, message in (({key: value}, fault), ({'extra': torch.ones(1)}, 'unexpected')):
        changed = {key: value for key, value in (state | change).items() if value is not None}
        save_file(changed, tmp_path / 'changed.safetensors')
        with pytest.raises(ValueError, match=f'changed.safetensors does not fit .*1 key {message}'):
            OVInferencer(tmp_path / 'config.py', tmp_path / 'changed.safetensors', 'cpu')


def test_the_other_models_folder_is_named(models):
    with pytest.raises(ValueError, match="no config and processor of OWLv2: .*'omdet-turbo'"):
        OVInferencer('owlv2', models['omdet-turbo'].folder, 'cpu')


def test_omdets_timm_backbone_is_built_without_the_network(models, tmp_path, monkeypatch):
    """transformers 4 saves the published model's backbone in this form."""
    file = shutil.copytree(models['omdet-turbo'].folder, tmp_path / 'omdet') / 'config.json'
    backbone = dict(
        backbone='swin_tiny_patch4_window7_224',
        backbone_config=None,
        backbone_kwargs=dict(always_partition=True, img_size=640, out_indices=[1, 2, 3]),
        use_timm_backbone=True,
    )
    file.write_text(json.dumps(json.loads(file.read_text()) | backbone))
    for method in ('connect', 'send', 'sendall'):
        monkeypatch.setattr(socket.socket, method, lambda *_: pytest.fail('the network was used'))
    network = OmDetTurbo(repository=str(file.parent)).network
    assert network.vision_backbone.vision_backbone.channels == [192, 384, 768]


def test_the_benchmark_runs_on_batches_of_different_sizes(
    models, name, shared, tmp_path, monkeypatch
):
    monkeypatch.setenv('OVEXT_BENCHMARK', 'pope')
    monkeypatch.setenv('OVEXT_POPE', str(shared / 'pope'))
    monkeypatch.setattr(Runner, '_log_env', lambda *_: None)
    monkeypatch.setattr(Config, 'pretty_text', '')
    model = models[name]
    config = resolve_model(name, model.folder).config
    config.test_dataloader.update(batch_size=3, num_workers=0)
    config.test_dataloader.dataset.update(ann_file='instances_val2014_3.json', available_only=True)
    config.update(load_from=str(model.folder), work_dir=str(tmp_path), experiment_name=name)
    runner, samples = Runner.from_cfg(config), []
    runner.model.register_forward_hook(lambda _, inputs, outputs: samples.extend(outputs))
    assert 0 < runner.test()['bgfp/thr_fpr0.01'] < 1
    assert len({sample.ori_shape for sample in samples}) > 1
    photo = Image.open(samples[-1].img_path)
    found = rows(samples[-1].pred_instances, photo)
    assert_same(found, ours(model, samples[-1].text, photo, per_class=True))
