"""The time from a new process to the first result of ``ovext detect``, against plain imports.

The warm-up round fills the caches. Read the difference of the seconds, not their ratio.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

IMPORTS = {
    'models': 'import torch, mmdet.apis, mmdet.models',  # what any inference with mmdet imports
    'apis': 'import torch, mmdet.apis',
    'bare': 'import torch, mmdet',  # none of mmdet's models or ops
}
# With mmcv-lite, mmdet imports only if something stands in for the compiled ops.
STAND_IN = """
import importlib.util, sys, unittest.mock
if importlib.util.find_spec('mmcv._ext') is None:
    sys.modules['mmcv._ext'] = unittest.mock.Mock(__spec__=None)
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--photo', required=True)
    parser.add_argument('--model', default='ov-dquo-mini')
    parser.add_argument('--classes', nargs='+', default=['cat', 'dog'])


def _run_until(start: str, *arguments: str) -> dict:
    """Run Python until it prints a line that begins with ``start``."""
    command = [sys.executable, '-u', *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        printed = any(line.startswith(start) for line in process.stdout or ())
        process.kill()
    return dict(printed=printed)


def ours(args: argparse.Namespace, folder: Path) -> Callable[[], dict]:
    photo = str(Path(args.photo))
    detect = '-m', 'ovext', 'detect', photo, '--model', args.model, '--classes', *args.classes
    return lambda: _run_until(f'{photo}:', *detect, '--out', tempfile.mkdtemp(dir=folder))


def _imports(statement: str, args: argparse.Namespace, folder: Path) -> Callable[[], dict]:
    return lambda: _run_until('done', '-c', f'{STAND_IN}\n{statement}\nprint("done")')


PEERS = {name: partial(_imports, statement) for name, statement in IMPORTS.items()}


def check(ours: dict, theirs: dict) -> str:
    assert ours['printed'], 'ovext detect gave no result'
    assert theirs['printed'], 'the import failed'
    return 'both ran'
