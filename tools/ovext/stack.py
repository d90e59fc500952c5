"""What is installed, and why it may not import. ``ovext doctor`` needs this when it does not.

``tools/install.py`` needs it before anything is installed. So nothing here imports ``mmdet_ovext``,
or any library that could be the broken one.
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
# A plain `pip install .` would do for a new environment, but replaces the torch of an old one.
REINSTALL = f'{PYTHON} tools/install.py (in a checkout of mmdet_ovext)'

# Other distributions that install the same package as one that is required.
ALTERNATIVES = {
    'mmcv-lite': ('mmcv', 'mmcv-full', 'onedl-mmcv'),
    'mmdet': ('onedl-mmdetection',),
    'mmengine': ('mmengine-lite', 'onedl-mmengine'),
}
# Beside a torch older than the first version, the distribution must be older than the second.
# pip knows none of this: transformers asks for torch only in an extra, and torch never for NumPy.
_CEILINGS = (
    ('2.2', 'transformers', '4.56'),
    ('2.3', 'numpy', '2'),
    ('2.4', 'transformers', '5.1'),
    ('2.5', 'transformers', '5.15'),
    ('2.6', 'transformers', '5.20'),
)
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
        f'put back the torch and torchvision that it was built for, then run {REINSTALL}. '
        f'Or do without the extension: {_NEW_MMCV}',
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
    versions = installed('mmdet_ovext')
    if not versions:
        return {}, {'mmdet_ovext is not installed in this environment': REINSTALL}
    try:
        from packaging.requirements import Requirement
    except ImportError:
        return versions, {'packaging is not installed': REINSTALL}
    fixes: Fixes = {}
    for required in map(Requirement, metadata.requires('mmdet_ovext') or ()):
        if not required.marker or required.marker.evaluate({'extra': ''}):
            found = installed(required.name, *ALTERNATIVES.get(required.name, ()))
            versions |= found or {required.name: 'missing'}
            fixes |= departure(required, found)
    return versions, dict.fromkeys(too_new_for_torch().values(), REINSTALL) | fixes


def ceilings() -> dict[str, str]:
    """Return the first version of each distribution that the installed torch is too old for."""
    torch = installed('torch').get('torch')
    return {
        name: ceiling
        for needed, name, ceiling in reversed(_CEILINGS)
        if torch and release(torch) < release(needed)
    }


def too_new_for_torch() -> dict[str, str]:
    """Describe each installed distribution that has reached its ceiling, by name."""
    limits = ceilings()
    return {
        name: f'{name} {version} is installed, but torch {metadata.version("torch")} '
        f'needs {name}<{limits[name]}'
        for name, version in installed(*limits).items()
        if release(version) >= release(limits[name])
    }


def explain_failure(error: Exception) -> Fixes:
    """Say why ``import mmdet_ovext`` raised this error."""
    trace = ''.join(traceback.format_exception(error))
    message = f'{type(error).__name__}: {" ".join(str(error).split())}'
    for pattern, cause, fix in _FAILURES:
        if re.search(pattern, trace):
            return {f'mmdet_ovext does not import: {cause} ({message})': fix}
    if names := ' and '.join(too_new_for_torch()):  # transformers then fails in many ways
        return {f'mmdet_ovext does not import with this {names} ({message})': REINSTALL}
    return {
        f'mmdet_ovext does not import ({message})': 'install it into a new virtual environment; '
        f"for the traceback, run {PYTHON} -c 'import mmdet_ovext'"
    }


def departure(required: 'Requirement', found: dict[str, str]) -> Fixes:
    """Say how the distributions found for a requirement, with their versions, fail it."""
    if not found:
        return {f'{required.name} is not installed': REINSTALL}
    listed = ' and '.join(f'{name} {version}' for name, version in found.items())
    replace = f'{PIP} uninstall -y {" ".join(found)} && {REINSTALL}'
    if len({version.partition('+')[0] for version in found.values()}) > 1:
        return {f"{listed} have overwritten each other's files": replace}
    name, version = next(iter(found.items()))
    if name.startswith('onedl-') or required.specifier.contains(version, prereleases=True):
        return {}  # the fork numbers its releases in its own way
    return {f'{listed} is installed, but {required.specifier} is needed': replace}


def installed(*names: str) -> dict[str, str]:
    """Return the version of each of these distributions that is installed."""
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def release(version: str) -> tuple[int, ...]:
    """Return the major and minor numbers of a version."""
    return tuple(map(int, re.findall(r'\d+', version)[:2]))
