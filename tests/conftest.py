import json
import os
import signal
import socket
import subprocess
import sys
import traceback
import uuid
import warnings
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope
from PIL import Image

from mmdet_ovext.ops import linear  # mmdet does not import on every stack without the package

ROOT = Path(__file__).resolve().parents[1]


def pytest_collection_modifyitems(items):
    """Put the slow files, which start processes, first: no worker is then left alone with one."""
    slow = {item.path for item in items if {'run_tool', 'wheel'} & set(item.fixturenames)}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope='session')
def shared():
    """The folder of real photos and annotations, which is not part of the repository."""
    data = Path(os.environ.get('OVEXT_SHARED', ROOT.parent / 'shared')).resolve() / 'data'
    if not data.is_dir():
        pytest.skip(f'no test data in {data}: set OVEXT_SHARED')
    return data


@contextmanager
def _reserved_port():
    """A port that the kernel gives to nobody else, but on which a launcher can still listen.

    One that is merely found free can be taken in the seconds that the launcher needs to start.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(('127.0.0.1', 0))
        yield holder.getsockname()[1]


@pytest.fixture
def port():
    """A port for several launchers to meet on."""
    with _reserved_port() as number:
        yield number


@pytest.fixture(scope='session')
def run_tool(tmp_path_factory):
    """Run a script of tools/ on the CPU, as ``run_tool('dist_train.sh', config, 2)``.

    Returns the finished process, with both output streams in ``stdout``. Unless ``check=False``,
    a non-zero exit fails the test. ``env`` adds variables; an absolute path runs another script.
    """

    def run(script, *args, check=True, env=None, cwd=None, timeout=600):
        path = ROOT / 'tools' / script
        command = ['bash' if path.suffix == '.sh' else sys.executable, path, *args]
        variables = {
            'PYTHON': sys.executable,
            'MASTER_ADDR': '127.0.0.1',
            'GLOO_SOCKET_IFNAME': socket.if_indextoname(1),  # the loopback interface
            'CUDA_VISIBLE_DEVICES': '',
            'OMP_NUM_THREADS': 1,
            **(env or {}),
        }
        variables = {name: str(value) for name, value in variables.items()}
        with (
            _reserved_port() as port,
            subprocess.Popen(
                [str(part) for part in command],
                cwd=cwd or tmp_path_factory.mktemp('cwd'),
                env={**os.environ, 'PORT': str(port), **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as process,
        ):
            try:
                output, _ = process.communicate(timeout=timeout)
            finally:
                process.send_signal(signal.SIGTERM)  # unlike a kill, lets torchrun end its ranks
        if check and process.returncode:
            pytest.fail(f'{script} exited with {process.returncode}:\n{output[-6000:]}')
        return subprocess.CompletedProcess(command, process.returncode, output)

    return run


STOCK_DETECTOR = """
_base_ = [__import__('mmdet_ovext').config_path('_base_/default_runtime.py')]
model = dict(
    type='RetinaNet',
    data_preprocessor=dict(type='DetDataPreprocessor', mean=[128] * 3, std=[64] * 3),
    backbone=dict(type='ResNet', depth=18, base_channels=4, stem_channels=4, num_stages=2,
                  strides=(1, 2), dilations=(1, 1), out_indices=(1,)),
    neck=None,
    bbox_head=dict(
        type='RetinaHead', num_classes=1, in_channels=8, feat_channels=8, stacked_convs=1,
        anchor_generator=dict(type='AnchorGenerator', scales=[2], ratios=[1], strides=[8]),
        loss_bbox=dict(type='L1Loss'),
        loss_cls=dict(type='FocalLoss', use_sigmoid=True)),
    train_cfg=dict(assigner=dict(type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.4),
                   allowed_border=-1, pos_weight=-1),
    test_cfg=dict(score_thr=0, nms=dict(type='nms', iou_threshold=0.5), max_per_img=10))
dataset = dict(
    type='CocoDataset', data_root=ROOT, ann_file='boxes.json', data_prefix=dict(img=''),
    metainfo=dict(classes=('square',)),
    pipeline=[dict(type='LoadImageFromFile'), dict(type='Resize', scale=(32, 32)),
              dict(type='LoadAnnotations'), dict(type='PackDetInputs')])
train_dataloader = dict(batch_size=2, dataset=dataset, sampler=dict(type='DefaultSampler'))
test_dataloader = dict(dataset=dataset, sampler=dict(type='DefaultSampler', shuffle=False))
test_evaluator = dict(type='CocoMetric', ann_file=ROOT + '/boxes.json')
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=3)
test_cfg = dict(type='TestLoop')
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=0.01))
param_scheduler = [dict(type='MultiStepLR', milestones=[2]),
                   dict(type='LinearLR', by_epoch=False, end=2)]
custom_hooks = [dict(type='EMAHook', momentum=0.5)]
randomness = dict(seed=0)
"""


@pytest.fixture(scope='session')
def stock_config(tmp_path_factory):
    """A user's config, outside the checkout: a tiny RetinaNet with EMA, on five drawn images."""
    root = tmp_path_factory.mktemp('my data')
    images, boxes = [], []
    for i in range(5):
        image = Image.new('RGB', (32, 32))
        image.paste('white', (3 * i, 8, 3 * i + 16, 24))
        image.save(root / f'{i}.png')
        images.append(dict(id=i, file_name=f'{i}.png', width=32, height=32))
        box = [3 * i, 8, 16, 16]
        boxes.append(dict(id=i + 1, image_id=i, category_id=1, bbox=box, area=256, iscrowd=0))
    data = dict(info={}, images=images, annotations=boxes, categories=[dict(id=1, name='square')])
    (root / 'boxes.json').write_text(json.dumps(data))
    (root / 'retinanet.py').write_text(f'ROOT = {str(root)!r}\n{STOCK_DETECTOR}')
    return root / 'retinanet.py'


@pytest.fixture
def code_pickle(tmp_path):
    """A checkpoint that makes a folder when it is unpickled. The test fails if that happens."""
    marker = tmp_path / 'code ran'

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save({'state_dict': {}, 'meta': MakesFolder()}, tmp_path / 'code.pth')
    yield tmp_path / 'code.pth'
    assert not marker.exists()


@pytest.fixture
def all_products_in_onednn(monkeypatch):
    """Send even the tests' small matrix products where large ones go on a CPU with AVX-512."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip('this torch has no oneDNN')
    monkeypatch.setattr(linear, 'HAS_AVX512', True)
    monkeypatch.setattr(linear, 'MIN_PRODUCTS', 1)


@pytest.fixture
def patches():
    """A 200 x 100 picture: red at (10, 20, 50, 60), green at (60, 0, 80, 30), blue at
    (120, 50, 200, 90)."""
    rgb = np.zeros((100, 200, 3), np.uint8)
    rgb[20:60, 10:50, 0] = rgb[0:30, 60:80, 1] = rgb[50:90, 120:200, 2] = 255
    return Image.fromarray(rgb)


@pytest.fixture
def film(tmp_path):
    """Write PIL pictures as a video under ``tmp_path``. An MKV file holds them without loss."""

    def write(name, pictures, fps=10):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        codec = {'.mkv': 'FFV1', '.avi': 'MJPG'}.get(path.suffix.lower(), 'mp4v')
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), fps, pictures[0].size)
        for picture in pictures:
            writer.write(np.asarray(picture)[..., ::-1].copy())
        writer.release()
        return path

    return write


@pytest.fixture
def in_child():
    """Run a function in a fork of this process. Returns its exit code, or minus a signal."""

    def run(function):
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', DeprecationWarning)
            child = os.fork()
        if child == 0:
            code = 1
            try:
                signal.alarm(120)
                function()
                code = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(code)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)  # pools of threads do not survive a fork
    cv2.setNumThreads(0)
    yield run
    torch.set_num_threads(threads[0])
    cv2.setNumThreads(threads[1])


@pytest.fixture
def unmerged(monkeypatch):
    """Have the inferencer keep every box of the detector, even several on one object."""
    monkeypatch.setattr('mmdet_ovext.apis.inference.selection.SAME_OBJECT_IOU', 2.0)


@pytest.fixture(autouse=True)
def no_foreign_scope():
    """A Runner whose config names no scope leaves mmengine's as the default of the process."""
    if (scope := DefaultScope.get_current_instance()) and scope.scope_name != 'mmdet':
        DefaultScope.get_instance(uuid.uuid4().hex, scope_name='mmdet')
