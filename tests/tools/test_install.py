"""What the installer asks of pip. ``make test-classic`` runs it for real."""

import importlib.util
import json
import re
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DECLARED = [
    'mmcv-lite<2.2,>=2.1',
    'mmengine<0.11,>=0.10.7',
    'numpy<3,>=1.26',
    'torch<3,>=2.1',
    'transformers<6,>=4.49',
    'pytest>=8; extra == "tests"',
]
CLASSIC = {'torch': '2.1.2+cu121', 'torchvision': '0.16.2', 'numpy': '1.26.4', 'mmcv': '2.1.0'}


@pytest.fixture
def install(monkeypatch):
    """Run the script beside these distributions. Returns its calls of pip, and its constraints."""
    monkeypatch.syspath_prepend(ROOT / 'tools')
    spec = importlib.util.spec_from_file_location('install', ROOT / 'tools/install.py')
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)

    def run(versions, *argv, libgl=True):
        calls, constraints = [], set()

        def version(name):
            if name not in versions:
                raise metadata.PackageNotFoundError(name)
            return versions[name]

        def pip_install(*args):
            if '--dry-run' in args:
                report = dict(install=[dict(metadata=dict(requires_dist=DECLARED))])
                args[args.index('--report') + 1].write_text(json.dumps(report))
            elif args[0] == '--constraint':
                constraints.update(args[1].read_text().split())
                calls.append(args[2:])
            else:
                calls.append(args)

        monkeypatch.setattr(metadata, 'version', version)
        monkeypatch.setattr(script, 'pip_install', pip_install)
        monkeypatch.setattr(script, 'opencv_loads', lambda: libgl)
        script.main(argv)
        return calls, constraints

    return run


def test_the_classic_stack_keeps_its_torch_numpy_and_mmcv(install):
    calls, constraints = install(CLASSIC)
    assert calls == [('mmengine<0.11,>=0.10.7', 'transformers<6,>=4.49'), ('--no-deps', ROOT)]
    kept = {'torch==2.1.2+cu121', 'torchvision==0.16.2', 'numpy==1.26.4'}
    assert constraints == kept | {'numpy<2', 'transformers<4.50', 'opencv-python<4.12'}


@pytest.mark.parametrize('found, ceiling', [('4.30.2', 4.50), ('4.53.3', 4.56), ('5.20.2', 4.50)])
def test_transformers_is_replaced_only_if_it_cannot_work(install, found, ceiling):
    _, constraints = install(CLASSIC | {'transformers': found})
    assert f'transformers<{ceiling:.2f}' in constraints


def test_a_numpy_that_torch_cannot_use_is_replaced(install):
    calls, constraints = install(CLASSIC | {'numpy': '2.2.6'})
    assert 'numpy<3,>=1.26' in calls[0]
    assert [pin for pin in constraints if pin.startswith('numpy')] == ['numpy<2']


def test_an_empty_environment_gets_everything(install):
    calls, constraints = install({}, '--editable', '--extra', 'tests')
    assert calls == [(*DECLARED[:-1], 'pytest>=8'), ('--no-deps', '--editable', ROOT)]
    assert constraints == set()


@pytest.mark.parametrize('name, version', [('torch', '1.13.1'), ('mmcv', '2.2.0')])
def test_what_is_out_of_range_is_named_and_not_replaced(install, name, version):
    with pytest.raises(SystemExit, match=f'{name} {version} is installed, but'):
        install(CLASSIC | {name: version})


def test_a_server_without_libgl_gets_the_same_opencv_headless(install):
    calls, _ = install(CLASSIC | {'opencv-python': '4.11.0.86'}, libgl=False)
    assert calls[-1] == ('--force-reinstall', '--no-deps', 'opencv-python-headless==4.11.0.86')


def test_the_makefile_installs_the_classic_stack_with_the_documented_command():
    recipe = (ROOT / 'Makefile').read_text('utf-8')
    assert re.findall(r'\$\(CLASSIC\)/bin/python (\S+) --?\w', recipe) == ['tools/install.py']
    assert '$(CLASSIC)/bin/python -m pip' not in recipe
    assert '\npython tools/install.py\n' in (ROOT / 'docs/install.md').read_text('utf-8')
