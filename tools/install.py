"""Install mmdet_ovext into this Python's environment, keeping its torch, NumPy and compiled mmcv.

A plain `pip install .` takes the newest release of each missing library. Those replace an older
torch and NumPy, or fail to import beside them, and mmcv-lite overwrites the files of mmcv.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

from ovext import stack

ROOT = Path(__file__).resolve().parents[1]
#: Compiled extensions are built against these.
KEPT = ('torch', 'torchvision', 'numpy')


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('-e', '--editable', action='store_true', help='as for pip')
    parser.add_argument('--extra', default='', choices=('tests', 'dev'), help='an extra to add')
    args = parser.parse_args(argv)
    try:
        install(editable=args.editable, extra=args.extra)
    except ValueError as error:
        sys.exit(f'{parser.prog}: error: {error}')
    except subprocess.CalledProcessError as error:  # pip has said why
        sys.exit(error.returncode)


def install(*, editable: bool, extra: str) -> None:
    """Install the requirements around what is kept, and then the package."""
    if not find_spec('packaging'):
        pip_install('packaging')
        invalidate_caches()
    with tempfile.TemporaryDirectory() as folder:
        report, constraints = Path(folder, 'report.json'), Path(folder, 'constraints.txt')
        pip_install('--dry-run', '--no-deps', '--ignore-installed', '--report', report, ROOT)
        [package] = json.loads(report.read_bytes())['install']
        wanted = requirements(package['metadata']['requires_dist'], extra)
        constraints.write_text('\n'.join(pins()))
        pip_install('--constraint', constraints, *wanted)
    pip_install('--no-deps', *(['--editable'] if editable else []), ROOT)

    # mmengine and lvis require the OpenCV that needs libGL. A bare server gets the headless one.
    opencv = stack.installed('opencv-python').get('opencv-python')
    if opencv and not opencv_loads():
        pip_install('--force-reinstall', '--no-deps', f'opencv-python-headless=={opencv}')


def requirements(declared: Iterable[str], extra: str) -> list[str]:
    """Return the requirements for pip: not those that another distribution meets, as mmcv does.

    Raises:
        ValueError: Something that must be kept is outside its declared range.
    """
    from packaging.requirements import Requirement

    wanted = []
    for required in map(Requirement, declared):
        if required.marker and not required.marker.evaluate({'extra': extra}):
            continue
        others = stack.installed(*stack.ALTERNATIVES.get(required.name, ()))
        kept = others or (stack.installed(required.name) if required.name in _pinned() else {})
        if kept:
            for problem, fix in stack.departure(required, kept).items():
                raise ValueError(f'{problem}. Use a new environment, or replace it: {fix}')
        else:
            required.marker = None
            wanted.append(str(required))
    return wanted


def pins() -> list[str]:
    """Return constraints that hold what is kept, and the other libraries to what works with it."""
    kept, ceilings = _pinned(), stack.ceilings()
    if 'numpy' in ceilings or kept.get('numpy', '').startswith('1.'):
        ceilings['opencv-python'] = '4.12'  # pip would find this, by downloading each later one
    if 'transformers' in ceilings and not _has_usable_transformers():
        ceilings['transformers'] = '4.50'  # the release that is tested beside an older torch
    return [
        *(f'{name}=={version}' for name, version in kept.items()),
        *(f'{name}<{ceiling}' for name, ceiling in ceilings.items()),
    ]


def _pinned() -> dict[str, str]:
    """A NumPy that is too new for torch was put there by an earlier install, and is not kept."""
    return stack.installed(*(name for name in KEPT if name not in stack.too_new_for_torch()))


def _has_usable_transformers() -> bool:
    version = stack.installed('transformers').get('transformers', '0')
    return stack.release(version) >= (4, 49) and 'transformers' not in stack.too_new_for_torch()


def opencv_loads() -> bool:
    return not subprocess.run([sys.executable, '-c', 'import cv2'], capture_output=True).returncode


def pip_install(*args: str | Path) -> None:
    subprocess.run([sys.executable, '-m', 'pip', 'install', *args], check=True)


if __name__ == '__main__':
    main()
