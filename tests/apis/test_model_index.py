from importlib.resources import files

import huggingface_hub
import pytest
import torch
import yaml
from mmdet.registry import MODELS

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.doctor.downloads import missing_downloads
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.paths import config_path, resource_path

ENTRIES = yaml.safe_load(resource_path('model-index.yml').read_bytes())['Models']


@pytest.mark.parametrize('entry', ENTRIES, ids=lambda entry: entry['Name'])
def test_a_name_and_its_config_file_resolve_alike(entry):
    for model in (entry['Name'], resource_path(entry['Config'])):
        spec = resolve_model(model)
        assert spec.config.filename == str(resource_path(entry['Config']))
        assert spec.weights.endswith(entry['Weights'])
        assert spec.score_thr == entry['Metadata']['Score Threshold']


@pytest.mark.parametrize(
    ('name', 'folder'),
    [('glip-t', 'glip'), ('gdino-t', 'grounding_dino'), ('mm-gdino-t', 'mm_grounding_dino')],
)
def test_the_published_checkpoint_is_one_that_mmdet_lists(name, folder):
    metafile = files('mmdet') / f'.mim/configs/{folder}/metafile.yml'
    published = [entry.get('Weights') for entry in yaml.safe_load(metafile.read_bytes())['Models']]
    assert resolve_model(name).weights in published


def test_the_coco_config_has_the_weights_of_its_model():
    coco = resolve_model(config_path('sinks/mm-gdino-t_sinks_bgfp-coco.py'))
    assert coco.weights == resolve_model('mm-gdino-t').weights


@pytest.fixture
def no_downloads(tmp_path, monkeypatch):
    """Empty caches, and no way to fill them."""

    def unreachable(*args, **kwargs):
        raise ConnectionError('no route to host')

    monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_CACHE', str(tmp_path))
    monkeypatch.setattr(huggingface_hub, 'file_exists', unreachable)
    monkeypatch.setattr(torch.hub, 'get_dir', lambda: str(tmp_path))
    monkeypatch.setattr(torch.hub, 'download_url_to_file', unreachable)


@pytest.mark.parametrize('name', ['llmdet-t', 'gdino-t', 'owlv2'])
def test_weights_out_of_reach_are_reported_before_building(name, no_downloads, monkeypatch):
    monkeypatch.setattr(MODELS, 'build', lambda _: pytest.fail('the model was built'))
    with pytest.raises(
        FileNotFoundError, match='no route to host.*--weights.*--model ov-dquo-mini'
    ):
        OVInferencer(name)


def test_missing_downloads(no_downloads, tmp_path):
    bert = 'hf-hub:google-bert/bert-base-uncased'
    assert missing_downloads('llmdet-t') == ['hf-hub:iSEE-Laboratory/llmdet_tiny', bert]
    assert missing_downloads('owlv2') == ['hf-hub:google/owlv2-base-patch16-ensemble']
    assert missing_downloads('ov-dquo-mini') == ['hf-hub:timm/resnet50_clip.openai']
    assert missing_downloads('glip-t') == [bert, resolve_model('glip-t').weights]

    cached = tmp_path / 'models--google-bert--bert-base-uncased'
    for file in (
        cached / 'refs/main',
        *(
            cached / 'snapshots/1' / f
            for f in ('config.json', 'tokenizer_config.json', 'vocab.txt')
        ),
        tmp_path / 'checkpoints/glip_tiny_mmdet-c24ce662.pth',
    ):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text('1')
    assert missing_downloads('glip-t') == []


def test_given_weights_come_before_load_from(color_model):
    config, other = color_model(), color_model().with_suffix('.safetensors')
    assert resolve_model(config).weights == str(config.with_suffix('.safetensors'))
    assert resolve_model(config, other).weights == str(other)
    assert resolve_model(config).score_thr == 0.3


def test_there_are_never_random_weights(color_model):
    with pytest.raises(ValueError, match='colors.py has no weights'):
        resolve_model(color_model(load_from=None))
    with pytest.raises(FileNotFoundError, match='gone.pth'):
        resolve_model(color_model(), 'gone.pth')
    with pytest.raises(FileNotFoundError, match='is written hf-hub:OWNER/NAME'):
        resolve_model('llmdet-t', 'iSEE-Laboratory/llmdet_tiny')


def test_bad_models(tmp_path, color_model):
    with pytest.raises(ValueError, match="unknown model 'yolo': .*ov-dquo-mini, .*mm-gdino-t"):
        resolve_model('yolo')
    with pytest.raises(FileNotFoundError, match='gone.py'):
        resolve_model('gone.py')
    (tmp_path / 'broken.py').write_text('model = dict(')
    with pytest.raises(ValueError, match='broken.py: the config does not load'):
        resolve_model(tmp_path / 'broken.py')
    with pytest.raises(ValueError, match='has no test_dataloader'):
        resolve_model(color_model(test_dataloader=None))
