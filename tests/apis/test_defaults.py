"""A calibration alone is enough."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import calibrate, detect_photos
from mmdet_ovext.apis.inference.defaults import model_options
from mmdet_ovext.apis.inference.request import make_request


@pytest.fixture
def saved(tmp_path):
    """Write a calibration as 0.3.0 did under its default model, and return the request of it."""

    def write(**changes):
        sinks = dict(num_sinks=8, init='brackets', discard='pair', seed=0)
        record = dict(format_version=1, score_thr=0.5, alarm_rate=0.05, classes=['fox', 'Cat'])
        record.update(
            per_class=True, model='llmdet-t', weights='hf-hub:iSEE-Laboratory/llmdet_tiny'
        )
        record.update(fingerprint=dict(config='a', weights='b', precision='bf16', sinks=sinks))
        (tmp_path / 'old.json').write_text(json.dumps(record | changes))
        return make_request(calibration=tmp_path / 'old.json')

    return write


def test_the_file_gives_what_is_not_given(saved, tmp_path):
    request = saved()
    assert (request.names, request.per_class) == (('fox', 'Cat'), True)
    own = dict(
        model='llmdet-t', precision='bf16', sinks=8, sink_init='brackets', sink_discard='pair'
    )
    assert model_options(request, device=None) == own
    assert model_options(request, sinks=0, device='cpu') == dict(own, sinks=0, device='cpu')
    assert model_options(request, model='glip-t') == dict(model='glip-t', precision='bf16')
    (local := tmp_path / 'mine.pth').touch()
    assert model_options(saved(weights=str(local))) == dict(own, weights=str(local))
    assert model_options(make_request('fox')) == dict(model='owlvit-b32')
    with pytest.raises(ValueError, match='no classes were given'):
        make_request()


def test_a_data_file_names_no_code_and_no_host(saved, tmp_path):
    (config := tmp_path / 'config.py').write_text(f'open({str(tmp_path / "ran")!r}, "w")')
    saved(model=str(config))
    with pytest.raises(ValueError, match='made with the config .*give it as --model'):
        detect_photos([], None, tmp_path / 'out', calibration=tmp_path / 'old.json')
    assert not (tmp_path / 'ran').exists()
    assert 'weights' not in model_options(saved(weights='https://example.invalid/w.pth'))


def test_ignored_names_and_tiles_are_part_of_a_calibration(ovext, color_model, patches):
    for index in range(5):
        Image.new('RGB', (40, 10), (0, 0, 200 + index)).save(f'{index}.png')
    config, empty = color_model(), [f'{index}.png' for index in range(5)]
    record = calibrate(empty, 'red', 0.5, 'a.json', model=config, ignore='blue', min_object=50)
    assert record['score_thr'] == 0 and record['highest'] == []  # the blue boxes do not count
    patches.save('a.png')
    assert ovext('detect', 'a.png', '--calibration', 'a.json', '--model', config, '--out', 'o') == 0
    found = json.loads(Path('o/detections.json').read_bytes())
    assert [x['name'] for x in found['categories']] == ['red'] and len(found['annotations']) == 1
    assert found['info']['settings'].items() >= dict(ignore=['blue'], min_object=50).items()
    for options, message in [
        (dict(ignore=[]), r"ignored names \['blue'\] were calibrated and are missing"),
        (dict(ignore=['Blue', 'green']), r"ignored names \['green'\] were not calibrated"),
        (dict(min_object=20), 'min_object was 50 and is now 20'),
    ]:
        with pytest.raises(ValueError, match=message):
            make_request(calibration='a.json', **options)


def test_a_released_calibration_brings_its_model(ovext, capsys):
    shutil.unpack_archive(Path(__file__).parents[1] / 'released/0.3.0.zip')
    assert ovext('detect', 'photos', '--calibration', 'gdino-mini.json') == 0
    assert 'Photos: 0 with boxes, 5 without' in capsys.readouterr().out
    inferencer = OVInferencer.from_calibration('ov-dquo-mini.json')
    [result] = inferencer('photos/chelsea.jpg', calibration='ov-dquo-mini.json')
    assert (inferencer.settings['model'], result.text) == ('ov-dquo-mini', ('dog', 'chair'))
