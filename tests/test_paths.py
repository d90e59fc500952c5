import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from mmengine import Config

from mmdet_ovext.paths import config_path

ROOT = Path(__file__).resolve().parents[1]


def test_a_config_outside_the_checkout_inherits_ours(stock_config):
    config = Config.fromfile(stock_config)
    assert config.default_hooks.strict_load == {'type': 'StrictLoadHook'}  # and has no scope stamp


def test_an_unknown_config_is_named():
    with pytest.raises(FileNotFoundError, match="ships no 'configs/nothing.py'"):
        config_path('nothing.py')


def test_a_built_package_finds_its_own_resources(tmp_path):
    build = ['egg_info', '--egg-base', tmp_path, 'build_py', '--build-lib', tmp_path]
    subprocess.run([sys.executable, 'setup.py', '-q', *build], cwd=ROOT, check=True)
    resource_path = runpy.run_path(str(tmp_path / 'mmdet_ovext/paths.py'))['resource_path']
    weights = [f'weights/{path.name}' for path in ROOT.glob('weights/*')]
    for name in ['configs/_base_/bootstrap.py', 'tools/dist_train.sh', 'model-index.yml', *weights]:
        assert resource_path(name) == tmp_path / 'mmdet_ovext/.mim' / name
        assert resource_path(name).read_bytes() == (ROOT / name).read_bytes()
    assert (tmp_path / 'ovext/cli.py').is_file()
