"""The own-data guide through the real scripts, from a YOLO folder."""

import importlib
import json
import re
from pathlib import Path

import skimage.data
from PIL import Image

from mmdet_ovext.paths import resource_path

# Model-labelled boxes.
PHOTOS = [(skimage.data.chelsea, '0 0.45 0.5 0.9 1'), (skimage.data.coffee, '1 0.48 0.4 0.4 0.72')]


def test_a_yolo_folder_needs_no_converter(run_tool, tiny_clip, cache_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(resource_path('tools'))
    main = importlib.import_module('ovext.cli').main
    for subset in ('train', 'val'):
        for kind in ('images', 'labels'):
            Path('yolo', kind, subset).mkdir(parents=True)
        for number, (load, row) in enumerate(PHOTOS):
            Image.fromarray(load()).save(f'yolo/images/{subset}/{number}.jpg')
            Path(f'yolo/labels/{subset}/{number}.txt').write_text(row)
    Path('yolo/data.yaml').write_text('train: images/train\nval: images/val\nnames: [cat, cup]')
    Path('mine.py').write_text(f"""
_base_ = [__import__('mmdet_ovext').config_path('ov_dquo/own-data.py')]
model = dict(backbone=dict(model_name={tiny_clip!r}), neck=dict(in_channels=[128, 256]))
train_dataloader = dict(dataset=dict(pseudo_file=None))
train_cfg = dict(max_epochs=1, val_interval=1)
test_dataloader = dict(dataset=dict(
    data_root='yolo', ann_file='data.yaml', novel_where=None, novel_classes=['cup']))
""")

    assert main(['split', 'yolo', '--novel-classes', 'cup', '--out', 'data/mine']) == 0
    trained = run_tool('dist_train.sh', 'mine.py', 1, '--work-dir', 'work', cwd=tmp_path)
    tested = run_tool('test.py', 'mine.py', 'work/epoch_1.pth', cwd=tmp_path)
    on_coco, on_yolo = (dict(re.findall(r'(coco/\w+): (\S+)', p.stdout)) for p in (trained, tested))
    assert on_yolo == on_coco and float(on_yolo['coco/base_ap50']) > 0

    model = ['--model', 'mine.py', '--weights', 'work/epoch_1.pth', '--score-thr', '0']
    classes = ['--classes-file', 'yolo/data.yaml']
    assert main(['detect', 'yolo/images/val', *classes, *model, '--out', 'found']) == 0
    found = json.loads(Path('found/detections.json').read_text())
    assert [category['name'] for category in found['categories']] == ['cat', 'cup']
    assert len(found['images']) == 2 and found['annotations']
