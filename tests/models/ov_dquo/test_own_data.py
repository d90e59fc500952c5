"""The own-data guide, from a YOLO folder."""

import importlib
import json
from pathlib import Path

import skimage.data
from mmengine import Config
from mmengine.runner import Runner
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
val_evaluator, test_evaluator = dict(outfile='coco.json'), dict(outfile='yolo.json')
""")

    assert main(['split', 'yolo', '--novel-classes', 'cup', '--out', 'data/mine']) == 0
    run_tool('dist_train.sh', 'mine.py', 1, '--work-dir', 'work', cwd=tmp_path)
    config = Config.fromfile('mine.py')
    config.update(work_dir='work', load_from='work/epoch_1.pth')
    assert {'coco/base_ap50', 'coco/novel_ap50'} <= Runner.from_cfg(config).test().keys()
    on_coco, on_yolo = (json.loads(Path(name).read_text()) for name in ('coco.json', 'yolo.json'))
    assert (
        [(box['image_id'], box['category_id']) for box in on_yolo]
        == [(box['image_id'], box['category_id']) for box in on_coco]
        != []
    )

    model = ['--model', 'mine.py', '--weights', 'work/epoch_1.pth', '--score-thr', '0']
    classes = ['--classes-file', 'yolo/data.yaml']
    assert main(['detect', 'yolo/images/val', *classes, *model, '--out', 'found']) == 0
    found = json.loads(Path('found/detections.json').read_text())
    assert [category['name'] for category in found['categories']] == ['cat', 'cup']
    assert len(found['images']) == 2 and found['annotations']
