"""Imports point one way: ovext, then apis, then the parts, then the foundations."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FOUNDATIONS = {'compat', 'formats', 'media', 'ops', 'paths', 'prompts', 'storage'}
SUPPORT = {'checkpoints', 'engine', 'visualization'}
PEERS = {'datasets', 'evaluation', 'models'}  # they meet only through DetDataSample
MAY_IMPORT = {
    **dict.fromkeys(FOUNDATIONS, FOUNDATIONS),
    **dict.fromkeys(SUPPORT | PEERS, FOUNDATIONS | SUPPORT),
    'events': set(),
    'storage': set(),
    'media': {'storage'},
    'export': FOUNDATIONS | {'models'},
    'apis': FOUNDATIONS | SUPPORT | PEERS | {'events', 'export'},
}


def imported_parts(source, package):
    """The children of mmdet_ovext that a module of ``package`` imports, in functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name('.' * node.level + (node.module or ''), package)
            names += [f'{module}.{alias.name}' for alias in node.names]
    paths = [name.split('.') for name in names]
    upward = {'ovext' for path in paths if path[0] == 'ovext'}
    return upward | {path[1] for path in paths if path[0] == 'mmdet_ovext' and path[1:]}


def test_every_form_of_import_is_seen():
    source = 'import mmdet_ovext.ops, os, ovext\nfrom .. import apis\ndef f():\n from .x import y'
    assert imported_parts(source, 'mmdet_ovext.models') == {'ops', 'ovext', 'apis', 'models'}


@pytest.mark.parametrize(
    'part', sorted(p.stem for p in (ROOT / 'mmdet_ovext').iterdir() if p.name[0] not in '_.')
)
def test_imports_point_one_way(part):
    for path in [*ROOT.glob(f'mmdet_ovext/{part}.py'), *ROOT.glob(f'mmdet_ovext/{part}/**/*.py')]:
        package = '.'.join(path.parent.relative_to(ROOT).parts)
        forbidden = imported_parts(path.read_text('utf-8'), package) - MAY_IMPORT[part] - {part}
        assert not forbidden, f'{path} imports {forbidden}'
