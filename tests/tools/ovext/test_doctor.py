"""Broken stacks are real processes, with a faulty library ahead of the good one on the path."""

import importlib
import os
import re
import socket
import subprocess
import sys
from importlib import metadata

import pytest
import torch

from mmdet_ovext.apis.doctor import status
from mmdet_ovext.compat import REPAIRS
from mmdet_ovext.paths import resource_path


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.syspath_prepend(resource_path('tools'))
    return importlib.import_module('ovext.stack')


def install(folder, name, version, *requirements):
    info = folder / f'{name.replace("-", "_")}-{version}.dist-info'
    info.mkdir()
    lines = [f'Name: {name}', f'Version: {version}', *(f'Requires-Dist: {r}' for r in requirements)]
    (info / 'METADATA').write_text('\n'.join(lines))


def test_a_healthy_stack_has_no_problem_and_needs_no_network(stack, monkeypatch, capsys):
    attempts = []
    monkeypatch.setattr(socket, 'getaddrinfo', lambda *args, **kwargs: attempts.append(args) or [])
    assert importlib.import_module('ovext.cli').main(['doctor']) == 0
    out = capsys.readouterr().out
    facts = dict(re.findall(r'^  (.{23}) (.*)$', out, re.MULTILINE))
    facts = {name.strip(): value for name, value in facts.items()}
    assert facts['torch'] == metadata.version('torch')
    assert {name: facts[name] == 'active' for name in REPAIRS} == REPAIRS
    assert (facts["mmcv's ops"] == 'compiled') != REPAIRS['mmcv_ext']
    assert facts['tools'] == str(resource_path('tools'))
    assert out.endswith('No problem found.\n') and not attempts


def test_downloads_and_damaged_weights_are_named(monkeypatch, tmp_path):
    entries = status.read_index()
    monkeypatch.setattr(status, 'read_index', lambda: {n: entries[n] for n in names})
    names = ('ov-dquo-mini', 'glip-t')
    (cut := tmp_path / 'cut.safetensors').write_bytes(b'half a file')
    resolve_model = status.resolve_model
    monkeypatch.setattr(status, 'resolve_model', lambda name: resolve_model(name, cut))
    monkeypatch.setattr(torch.hub, 'get_dir', lambda: str(tmp_path))
    found = status.read_status()
    assert found.facts['Models']['ov-dquo-mini'] == 'damaged'
    assert entries['glip-t']['Weights'] in found.facts['Models']['glip-t']
    assert [str(cut) in problem for problem in found.fixes if 'mini' in problem] == [True]


def test_the_triton_kernel_is_named_when_it_is_chosen(monkeypatch):
    monkeypatch.setattr(status, 'read_index', dict)
    monkeypatch.setenv('TRITON_INTERPRET', '1')
    for chosen, path in (('0', 'PyTorch'), ('1', 'Triton')):
        monkeypatch.setenv('OVEXT_TRITON', chosen)
        assert status.read_status().facts['Ops']['deformable attention'].endswith(path)


def test_a_server_without_libgl_is_told_the_fix(tmp_path):
    (tmp_path / 'cv2.py').write_text("raise ImportError('libGL.so.1: cannot open shared object')")
    paths = map(str, (tmp_path, resource_path('tools'), resource_path('.')))
    done = subprocess.run(
        [sys.executable, '-m', 'ovext', 'doctor'],
        env={**os.environ, 'PYTHONPATH': os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, '')
    assert re.search(r'  torch +2', done.stdout)
    assert re.search(r'libGL.so.1.*\n +Fix: .*--no-deps opencv-python-headless\n', done.stdout)


def test_mmdets_refusal_of_mmcv_is_explained(stack, monkeypatch):
    monkeypatch.setattr('mmcv.__version__', '2.2.0')
    monkeypatch.delitem(sys.modules, 'mmdet')
    with pytest.raises(AssertionError) as raised:
        importlib.import_module('mmdet')
    [(problem, fix)] = stack.explain_failure(raised.value).items()
    assert 'MMCV==2.2.0' in problem and fix.endswith("install 'mmcv-lite>=2.1,<2.2'")


def test_an_extension_for_another_torch_is_explained(stack, monkeypatch):
    from mmcv.utils import ext_loader

    monkeypatch.setitem(sys.modules, 'mmcv._ext', None)  # makes its import fail
    with pytest.raises(ImportError) as raised:
        ext_loader.load_ext('_ext', ['nms'])
    [(problem, fix)] = stack.explain_failure(raised.value).items()
    assert 'built for another torch' in problem and 'uninstall -y mmcv-lite mmcv ' in fix
    assert re.match('put back the torch .* tools/install.py', fix)


@pytest.mark.parametrize(
    'error, fix',
    [
        (RuntimeError('operator torchvision::nms does not exist'), 'reinstall torch torchvision'),
        (ValueError('numpy.dtype size changed, may indicate binary'), "install 'numpy<2'"),
        (ModuleNotFoundError("No module named 'pkg_resources'"), "install 'setuptools<80'"),
        (ModuleNotFoundError("No module named 'timm'"), 'tools/install.py'),
        (ImportError("OpenCV does not load (No module named 'cv2')"), 'tools/install.py'),
        (KeyError('anything else'), 'new virtual environment'),
    ],
)
def test_other_failures_are_explained(stack, error, fix):
    [(problem, given)] = stack.explain_failure(error).items()
    assert str(error) in problem and fix in given


@pytest.mark.parametrize(
    'installed, problem, removed',
    [
        ({'mmcv': '2.1.0'}, None, None),
        ({'mmcv-lite': '2.1.0', 'mmcv': '2.1.0+cu121'}, None, None),
        ({'onedl-mmcv': '2.3.2'}, None, None),
        ({'mmcv-lite': '2.1.0', 'mmcv': '2.2.0'}, 'overwritten each other', 'mmcv-lite mmcv'),
        ({'mmcv': '2.2.0'}, 'mmcv 2.2.0 is installed, but', 'mmcv'),
        ({}, 'mmcv-lite is not installed', None),
    ],
)
def test_versions_are_held_against_setup_py(stack, tmp_path, installed, problem, removed):
    install(tmp_path, 'mmdet_ovext', '9', 'mmcv-lite>=2.1,<2.2', 'ruff; extra == "dev"')
    for name, version in installed.items():
        install(tmp_path, name, version)
    importlib.import_module('packaging.requirements')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, 'path', [str(tmp_path)])
        versions, fixes = stack.check_requirements()
    assert versions == {'mmdet_ovext': '9', **(installed or {'mmcv-lite': 'missing'})}
    assert [problem in found for found in fixes] == ([True] if problem else [])
    uninstalled = re.findall('uninstall -y (.*) &&', ''.join(fixes.values()))
    assert uninstalled == ([removed] if removed else [])


@pytest.mark.parametrize(
    'torch_, transformers, numpy, needs',
    [
        ('2.1.2+cu121', '5.20.2', '2.2.6', ['numpy<2', 'transformers<4.56']),
        ('2.1.2.post104', '4.56.0', '1.26.4', ['transformers<4.56']),
        ('2.1.2', '4.55.4', '1.26.4', []),
        ('2.3.0', '5.1.0', '2.0.0', ['transformers<5.1']),
        ('2.5.1', '5.9.0', '2.0.0', []),
        ('2.14.1', '5.27.1', '2.4.6', []),
    ],
)
def test_libraries_too_new_for_torch_get_the_command_that_keeps_it(
    stack, tmp_path, torch_, transformers, numpy, needs
):
    versions = dict(torch=torch_, transformers=transformers, numpy=numpy)
    install(tmp_path, 'mmdet_ovext', '9', *versions)
    for name, version in versions.items():
        install(tmp_path, name, version)
    importlib.import_module('packaging.requirements')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, 'path', [str(tmp_path)])
        _, fixes = stack.check_requirements()
        [after_failure] = stack.explain_failure(NameError("name 'nn' is not defined")).values()
    assert ('tools/install.py' in after_failure) == bool(needs)
    assert sorted(problem.split()[-1] for problem in fixes) == needs
    assert all(f'{stack.PYTHON} tools/install.py' in fix for fix in fixes.values())
