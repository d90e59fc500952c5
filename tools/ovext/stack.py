"""What is installed, and why it may not import. ``ovext doctor`` needs this when it does not.

So nothing here imports ``mmdet_ovext``, or any library that could be the broken one.
"""

import re
import shlex
import sys
import traceback
from contextlib import suppress
from importlib import metadata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.requirements import Requirement

Fixes = dict[str, str]  # for each problem, the command or step that puts it right

PYTHON = shlex.quote(sys.executable)
PIP = f'{PYTHON} -m pip'  # a bare pip may belong to another environment
REINSTALL = f'{PIP} install . (in a checkout; or give the wheel or git URL that you installed)'

# Other distributions that install the same package as one that is required.
ALTERNATIVES = {
    'mmcv-lite': ('mmcv', 'mmcv-full', 'onedl-mmcv'),
    'mmdet': ('onedl-mmdetection',),
    'mmengine': ('mmengine-lite', 'onedl-mmengine'),
}
_NEW_MMCV = (
    f'{PIP} uninstall -y mmcv-lite {" ".join(ALTERNATIVES["mmcv-lite"])} && '
    f"{PIP} install 'mmcv-lite>=2.1,<2.2'"
)

# A pattern in the traceback of the import, the cause, and the fix. The first match holds.
_FAILURES = (
    (
        r'numpy\.dtype size changed|compiled using NumPy 1|numpy\.core\.multiarray failed',
        'a compiled library was built for NumPy 1',
        f"{PIP} install 'numpy<2'",
    ),
    (
        r'ImportError: OpenCV does not load \((?!No module)',
        'OpenCV does not load, as on a server without libGL',
        f'{PIP} install --force-reinstall --no-deps opencv-python-headless',
    ),
    (r'MMCV==\S+ is used but incompatible', 'mmdet 3.3 accepts no mmcv but 2.0 and 2.1', _NEW_MMCV),
    (
        r'mmcv.utils.ext_loader\.py',
        "mmcv's compiled extension was built for another torch, CUDA or mmcv",
        _NEW_MMCV,
    ),
    (
        r'operator torchvision::\w+ does not exist',
        'torchvision was built for another torch',
        f'{PIP} install --force-reinstall torch torchvision',
    ),
    (
        r"No module named 'pkg_resources'",
        'a library needs an older setuptools',
        f"{PIP} install 'setuptools<80'",
    ),
    (r'No module named', 'a required package is missing', REINSTALL),
)


def check_requirements() -> tuple[dict[str, str], Fixes]:
    """Return the version of each required distribution, and where they depart from setup.py."""
    versions = _installed('mmdet_ovext')
    if not versions:
        return {}, {'mmdet_ovext is not installed in this environment': REINSTALL}
    try:
        from packaging.requirements import Requirement
    except ImportError:
        return versions, {'packaging is not installed': REINSTALL}
    fixes: Fixes = {}
    for required in map(Requirement, metadata.requires('mmdet_ovext') or ()):
        if not required.marker or required.marker.evaluate({'extra': ''}):
            found = _installed(required.name, *ALTERNATIVES.get(required.name, ()))
            versions |= found or {required.name: 'missing'}
            fixes |= _departure(required, found)
    return versions, fixes


def explain_failure(error: Exception) -> Fixes:
    """Say why ``import mmdet_ovext`` raised this error."""
    trace = ''.join(traceback.format_exception(error))
    message = f'{type(error).__name__}: {" ".join(str(error).split())}'
    for pattern, cause, fix in _FAILURES:
        if re.search(pattern, trace):
            return {f'mmdet_ovext does not import: {cause} ({message})': fix}
    return {
        f'mmdet_ovext does not import ({message})': 'install it into a new virtual environment; '
        f"for the traceback, run {PYTHON} -c 'import mmdet_ovext'"
    }


def _departure(required: 'Requirement', found: dict[str, str]) -> Fixes:
    install = f'{PIP} install {shlex.quote(f"{required.name}{required.specifier}")}'
    if not found:
        return {f'{required.name} is not installed': install}
    listed = ' and '.join(f'{name} {version}' for name, version in found.items())
    replace = f'{PIP} uninstall -y {" ".join(found)} && {install}'
    if len({version.partition('+')[0] for version in found.values()}) > 1:
        return {f"{listed} have overwritten each other's files": replace}
    name, version = next(iter(found.items()))
    if name.startswith('onedl-') or required.specifier.contains(version, prereleases=True):
        return {}  # the fork numbers its releases in its own way
    return {f'{listed} is installed, but {required.specifier} is needed': replace}


def _installed(*names: str) -> dict[str, str]:
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
