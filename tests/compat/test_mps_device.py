"""Apple silicon is simulated: mmengine is made to pick ``mps``, which torch cannot use here."""

import importlib
import json
import re
from importlib.resources import files

import mmengine.device
import pytest

from mmdet_ovext.apis.inference.devices import usable_device
from mmdet_ovext.compat import mps_device
from mmdet_ovext.paths import resource_path

ON_APPLE_SILICON = """
import runpy, sys
from unittest import mock

with mock.patch('torch.backends.mps.is_available', return_value=True):
    from mmengine.device import get_device
assert get_device() == 'mps'

tools, config, photo = sys.argv[1:]
for script, *args in (['train.py'], ['test.py', 'run/epoch_3.pth']):
    sys.argv = [script, config, *args, '--work-dir', 'run']
    runpy.run_path(f'{tools}/{script}', run_name='__main__')

sys.path.insert(0, tools)
from mmdet_ovext.compat import REPAIRS
from ovext.cli import main

assert main(['detect', photo, '--classes', 'cat', '--model', 'gdino-mini', '--out', 'found']) == 0
print('active:', REPAIRS['mps_device'], REPAIRS['cpu_ranks'], REPAIRS['cpu_amp'])
"""


def test_training_testing_and_detection_run_on_the_cpu(run_tool, stock_config, tmp_path):
    (tmp_path / 'apple.py').write_text(ON_APPLE_SILICON)
    args = resource_path('tools'), stock_config, files('skimage.data') / 'chelsea.png'
    log = run_tool(tmp_path / 'apple.py', *args, cwd=tmp_path).stdout
    assert re.search(r'Epoch\(test\) \[5/5\].* coco/bbox_mAP', log)
    assert 'active: True True True' in log
    found = json.loads((tmp_path / 'found/detections.json').read_bytes())['annotations']
    assert max(found, key=lambda box: box['score'])['bbox'][2] > 250  # the cat fills the photo


def test_doctor_and_the_default_of_every_inference_route_name_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr('mmengine.device.utils.DEVICE', 'mps')
    assert mps_device.repair()
    assert usable_device(None, 'fp32').type == 'cpu'
    monkeypatch.syspath_prepend(resource_path('tools'))
    monkeypatch.setattr('mmdet_ovext.apis.doctor.status.read_index', dict)
    importlib.import_module('ovext.cli').main(['doctor'])
    assert re.search(r'\n  default +cpu\n', capsys.readouterr().out)


@pytest.mark.parametrize('device', ['cpu', 'cuda', 'npu'])
def test_any_other_device_stays_the_default(monkeypatch, device):
    monkeypatch.setattr('mmengine.device.utils.DEVICE', device)
    assert not mps_device.repair()
    assert mmengine.device.get_device() == device


def test_a_device_that_instance_data_refuses_is_an_error_that_says_so():
    with pytest.raises(ValueError, match="'meta' cannot be used: .*InstanceData.* Use cpu"):
        usable_device('meta', 'fp32')  # refused for the reason that mps is
