from importlib.resources import files

import pytest
import yaml

from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.paths import resource_path

ENTRIES = yaml.safe_load(resource_path('model-index.yml').read_bytes())['Models']


@pytest.mark.parametrize('entry', ENTRIES, ids=lambda entry: entry['Name'])
def test_a_name_and_its_config_file_resolve_alike(entry):
    for model in (entry['Name'], resource_path(entry['Config'])):
        spec = resolve_model(model)
        assert spec.config.filename == str(resource_path(entry['Config']))
        assert spec.weights.endswith(entry['Weights'])
        assert spec.score_thr == entry['Metadata']['Score Threshold']


def test_the_published_checkpoint_is_one_that_mmdet_lists():
    metafile = files('mmdet') / '.mim/configs/mm_grounding_dino/metafile.yml'
    published = [entry.get('Weights') for entry in yaml.safe_load(metafile.read_bytes())['Models']]
    assert resolve_model('mm-gdino-t').weights in published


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


def test_bad_models(tmp_path, color_model):
    with pytest.raises(ValueError, match="unknown model 'yolo': .*ov-dquo-mini, mm-gdino-t"):
        resolve_model('yolo')
    with pytest.raises(FileNotFoundError, match='gone.py'):
        resolve_model('gone.py')
    (tmp_path / 'broken.py').write_text('model = dict(')
    with pytest.raises(ValueError, match='broken.py: the config does not load'):
        resolve_model(tmp_path / 'broken.py')
    with pytest.raises(ValueError, match='has no test_dataloader'):
        resolve_model(color_model(test_dataloader=None))
