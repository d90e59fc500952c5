import pytest
from mmengine import Config

from mmdet_ovext.paths import config_path


def test_a_config_outside_the_checkout_inherits_ours(stock_config):
    config = Config.fromfile(stock_config)
    assert config.default_hooks.strict_load == {'type': 'StrictLoadHook'}  # and has no scope stamp


def test_an_unknown_config_is_named():
    with pytest.raises(FileNotFoundError, match="ships no 'configs/nothing.py'"):
        config_path('nothing.py')
