"""Finding one of mmdet's scripts and running it in this process."""

import importlib.util
import runpy
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from unittest import mock

import mmdet

from ...formats import FilePath
from .flops import count_predictions
from .labels import align_labels, name_labels
from .runs import prepare_training, supply_tta

TOOLS = Path(mmdet.__file__).parent / '.mim' / 'tools'

#: Each gets the script as a module and its parsed arguments, and may change both before ``main``.
ADAPTERS: dict[str, Callable[[Any, Namespace], None]] = {
    'train': prepare_training,
    'test': supply_tta,
    'analysis_tools/browse_dataset': name_labels,
    'analysis_tools/confusion_matrix': align_labels,
    'analysis_tools/get_flops': count_predictions,
}


def installed_scripts() -> list[str]:
    """Return the scripts' paths below mmdet's ``tools/``, without ``.py``, shallowest first."""
    paths = [path.relative_to(TOOLS).with_suffix('') for path in TOOLS.rglob('*.py')]
    return [path.as_posix() for path in sorted(paths, key=lambda path: (len(path.parts), path))]


def find_script(name: str) -> str:
    """Return the first of :func:`installed_scripts` whose path ends in ``name``.

    Raises:
        ValueError: If there is none.
    """
    wanted, scripts = Path(name).as_posix().removesuffix('.py'), installed_scripts()
    for script in scripts:
        if f'/tools/{script}'.endswith(f'/{wanted}'):
            return script
    close = get_close_matches(Path(wanted).name, [Path(script).name for script in scripts], n=1)
    hint = f': did you mean {close[0]}?' if close else f' in {TOOLS}'
    raise ValueError(f'mmdet has no script {name!r}{hint}')


def run_script(name: str, arguments: Sequence[FilePath]) -> None:
    """Run a script of mmdet's, such as ``'get_flops'``, with its own command-line arguments."""
    name = find_script(name)
    path = str(TOOLS / f'{name}.py')
    if str(TOOLS.parent) not in sys.path:  # test_robustness.py imports from `tools`
        sys.path.append(str(TOOLS.parent))
    with mock.patch.object(sys, 'argv', [path, *map(str, arguments)]):
        if name not in ADAPTERS:
            runpy.run_path(path, run_name='__main__')
            return
        spec: Any = importlib.util.spec_from_file_location(f'mmdet_{Path(name).name}', path)
        script: Any = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(script)
        args = script.parse_args()
        ADAPTERS[name](script, args)
        script.parse_args = lambda: args
        script.main()
