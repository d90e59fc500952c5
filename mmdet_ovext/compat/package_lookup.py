"""``mmdet::`` config inheritance needs ``pkg_resources``, which setuptools 82 dropped."""

import importlib.util
from pathlib import Path

import mmengine.config.config
import mmengine.hub.hub
import mmengine.utils
import mmengine.utils.package_utils
from mmengine.config.utils import MODULE2PACKAGE

_MODULE_OF_PACKAGE = {package: module for module, package in MODULE2PACKAGE.items()}


def _is_installed(package: str) -> bool:
    spec = importlib.util.find_spec(_MODULE_OF_PACKAGE.get(package, package))
    return spec is not None and spec.origin is not None


def _get_installed_path(package: str) -> str:
    spec = importlib.util.find_spec(_MODULE_OF_PACKAGE.get(package, package))
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f'{package} is not installed')
    return str(Path(spec.origin).parent)


def _lookup_works() -> bool:
    if importlib.util.find_spec('pkg_resources') is not None:  # slow to import, and it warns
        return True
    try:
        return mmengine.utils.is_installed('mmengine')
    except ImportError:
        return False


def repair() -> bool:
    """Find packages with importlib, where mmengine's own lookup cannot run."""
    if _lookup_works():
        return False
    for module in (mmengine.utils, mmengine.utils.package_utils, mmengine.config.config):
        module.is_installed = _is_installed
        module.get_installed_path = _get_installed_path
    mmengine.hub.hub.get_installed_path = _get_installed_path
    return True
