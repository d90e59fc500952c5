"""The README and the docs: their links lead somewhere, and their commands and imports work."""

import ast
import importlib
import inspect
import pkgutil
import re
import shlex
import textwrap
from pathlib import Path
from string import Template

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob('*.md')), *sorted(ROOT.glob('docs/*.md'))]
FENCE = re.compile(r'^ *```(\w*)\n(.*?)^ *```$', re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize('page', PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub('', page.read_text('utf-8'))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r'^#+ (.*)', prose(page), re.MULTILINE)
    return {re.sub(r'[^\w -]', '', text.lower()).replace(' ', '-') for text in headings}


def commands(page):
    """Yield the arguments of each ``ovext`` command in the page's bash blocks."""
    blocks = FENCE.findall(page.read_text('utf-8'))
    script = ''.join(block for language, block in blocks if language == 'bash').replace('\\\n', ' ')
    variables = {}
    for name, value in re.findall(r'^(\w+)="(.*)"', script, re.MULTILINE):
        variables[name] = Template(value).safe_substitute(variables)
    for line in re.findall(r'(?:^|\s)ovext (?!-c )([^\n;&|>]*)', script):
        yield shlex.split(Template(line).safe_substitute(variables), comments=True)


@pytest.fixture
def cli(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / 'tools')
    return importlib.import_module('ovext.cli')


@each_page
def test_links_and_anchors_resolve(page):
    broken = []
    for link in re.findall(r'\]\((?!\w+:)([^)\s]+)\)', prose(page)):
        file, _, anchor = link.partition('#')
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_commands_parse(cli, capsys):
    parser, faults = cli.build_parser(), []
    found = [(page, arguments) for page in PAGES for arguments in commands(page)]
    for page, arguments in found:
        try:
            parser.parse_args(arguments)
        except SystemExit:
            faults.append(f'{page.name}: {shlex.join(arguments)}: {capsys.readouterr().err}')
    assert found and faults == []


@each_page
def test_python_blocks_import_and_call_what_exists(page):
    names = {}
    for language, block in FENCE.findall(page.read_text('utf-8')):
        nodes = list(ast.walk(ast.parse(textwrap.dedent(block)))) if language == 'python' else []
        imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(ast.Module(imports, []), page.name, 'exec'), names)
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if function := names.get(getattr(call.func, 'id', None)):
                keywords = {keyword.arg: None for keyword in call.keywords}
                inspect.signature(function).bind(*call.args, **keywords)
    for name in re.findall(r'`(mmdet_ovext(?:\.\w+)+)', prose(page)):
        pkgutil.resolve_name(name)


def test_the_reference_lists_every_command_script_and_variable():
    reference = (ROOT / 'docs' / 'reference.md').read_text('utf-8')
    names = {
        f'`ovext {path.stem.replace("_", "-")}`'
        for path in ROOT.glob('tools/ovext/commands/[!_]*.py')
    }
    names |= {f'`tools/{path.name}`' for path in ROOT.glob('tools/*.py')}
    for path in [*ROOT.glob('configs/**/*.py'), *ROOT.glob('mmdet_ovext/**/*.py')]:
        names |= {f'`{name}`' for name in re.findall(r'OVEXT_\w+', path.read_text('utf-8'))}
    assert {name for name in names if name not in reference} == set()
