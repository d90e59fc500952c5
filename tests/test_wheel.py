"""The built wheel, in an environment that has this one's libraries but not the checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[1]
CAT = files('skimage.data') / 'chelsea.png'
SHIPPED = [
    model['Name']
    for model in yaml.safe_load((ROOT / 'model-index.yml').read_bytes())['Models']
    if model['Weights'].startswith('weights/')
]
PLACES = {  # of the checkout's folders in the wheel
    'mmdet_ovext': 'mmdet_ovext',
    'tools/ovext': 'ovext',
    'configs': 'mmdet_ovext/.mim/configs',
    'weights': 'mmdet_ovext/.mim/weights',
}
USERS_CONFIG = """
_base_ = [__import__('mmdet_ovext').config_path('ov_dquo/ov-dquo-mini_clip-r50_bgfp-voc.py')]
imported_from = __import__('mmdet_ovext').__file__
train_dataloader = dict(batch_size=1)
train_cfg = dict(max_epochs=1, val_interval=2)
val_cfg = val_dataloader = val_evaluator = None
"""


def run(*command, cwd=None, **variables):
    env = {name: value for name, value in os.environ.items() if name != 'PYTHONPATH'}
    env.update(variables, CUDA_VISIBLE_DEVICES='')
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope='module')
def wheel(tmp_path_factory):
    """Built from a copy, since setuptools would reuse what an earlier build left in build/."""
    source, out = tmp_path_factory.mktemp('source'), tmp_path_factory.mktemp('dist')
    for folder in ('mmdet_ovext', 'tools', 'configs', 'weights'):
        shutil.copytree(ROOT / folder, source / folder)
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(path, source)
    options = ('--no-deps', '--no-index', '--no-build-isolation', '--wheel-dir', out)
    run(sys.executable, '-m', 'pip', 'wheel', *options, source)
    shutil.rmtree(source)
    [built] = out.iterdir()
    return built


@pytest.fixture(scope='module')
def env(wheel, tmp_path_factory):
    root = tmp_path_factory.mktemp('env')
    venv.create(root, symlinks=True)
    python = root / 'bin/python'
    run(sys.executable, '-m', 'pip', '--python', python, 'install', '--no-deps', wheel, cwd=root)
    # Python reads no .pth files in a folder that is added this way, so an editable install is lost.
    [packages] = root.glob('lib/python*/site-packages')
    (packages / 'libraries.pth').write_text('\n'.join(site.getsitepackages()))
    search = run(python, '-c', 'import sys; print(sys.path, sys.meta_path)', cwd=root)
    assert 'editable' not in search and repr(str(ROOT)) not in search
    return root


def test_the_wheel_holds_every_file_of_the_package_and_its_resources(wheel):
    expected = {
        f'{place}/{path.relative_to(ROOT / folder).as_posix()}': path
        for folder, place in PLACES.items()
        for path in (ROOT / folder).rglob('*')
        if path.is_file() and path.suffix != '.pyc' and not path.name.startswith('.')
    }
    for name in ('model-index.yml', 'tools/dist_train.sh', 'tools/torchrun.sh'):
        expected[f'mmdet_ovext/.mim/{name}'] = ROOT / name
    with zipfile.ZipFile(wheel) as archive:
        assert not set(expected) - set(archive.namelist())
        assert not [name for name in expected if archive.read(name) != expected[name].read_bytes()]


@pytest.mark.parametrize('model', SHIPPED)
def test_the_command_detects_with_a_shipped_model(env, model, tmp_path):
    options = ('--classes', 'bus', 'cat', '--model', model, '--out', 'found')
    run(env / 'bin/ovext', 'detect', CAT, *options, cwd=tmp_path)
    found = json.loads((tmp_path / 'found/detections.json').read_bytes())
    best = max(found['annotations'], key=lambda box: box['score'])
    assert best['category_id'] == 2 and best['bbox'][2] > 250  # the cat fills the photo


def test_a_users_config_trains_and_tests(env, tmp_path):
    (tmp_path / 'images').mkdir()
    shutil.copy(CAT, tmp_path / 'images')
    names = ('cat', 'bird', 'bus', 'cow', 'motorbike', 'sofa')
    dataset = dict(
        images=[dict(id=1, file_name=CAT.name, width=451, height=300)],
        categories=[dict(id=i, name=name) for i, name in enumerate(names, start=1)],
        annotations=[dict(image_id=1, category_id=1, bbox=[0, 0, 410, 300])],  # model-labelled
    )
    for name, content in dict(train=dataset, val=dataset, pseudo=[]).items():
        (tmp_path / f'{name}.json').write_text(json.dumps(content))
    (tmp_path / 'mine.py').write_text(USERS_CONFIG)
    [shipped] = env.glob('lib/python*/site-packages/mmdet_ovext/.mim')

    def tool(script, *args):
        command = (env / 'bin/python', shipped / 'tools' / script, 'mine.py', *args)
        return run(*command, cwd=tmp_path, OVEXT_VOC='.', OVEXT_CACHE='cache')

    tool('train.py', '--cfg-options', f'load_from={shipped}/weights/ov-dquo-mini.safetensors')
    log = tool('test.py', 'work_dirs/mine/epoch_1.pth', '--show-dir', tmp_path / 'shown')
    assert f"imported_from = '{shipped.parent.resolve()}" in log
    assert float(re.findall(r'bgfp/AP50: (\S+)', log)[-1]) > 0.9
    pictures = sorted(path.name for path in tmp_path.glob('shown/chelsea-*/*'))
    absent = [f'absent-{i}-{name}.jpg' for i, name in enumerate(names[1:], start=2)]
    assert pictures == [*absent, 'present-1-cat.jpg']
