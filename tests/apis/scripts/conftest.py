import json
import uuid
from types import SimpleNamespace

import pytest
from mmengine.visualization import Visualizer

from mmdet_ovext.apis.scripts import run_script


@pytest.fixture(scope='package')
def voc(shared, tmp_path_factory):
    """The first photos of VOC's validation set with a car and with a dog, laid out as OV-VOC."""
    root = tmp_path_factory.mktemp('voc')
    (root / 'images').symlink_to(shared / 'voc07/images')
    data = json.loads((shared / 'voc07/val.json').read_text())
    names = {category['id']: category['name'] for category in data['categories']}
    wanted = [box for box in data['annotations'] if names[box['category_id']] in ('car', 'dog')]
    first = {names[box['category_id']]: box['image_id'] for box in reversed(wanted)}
    data['images'] = [image for image in data['images'] if image['id'] in first.values()]
    data['annotations'] = [box for box in data['annotations'] if box['image_id'] in first.values()]
    for split in ('train', 'val'):
        (root / f'{split}.json').write_text(json.dumps(data))
    unknown = dict(image_id=first['dog'], bbox=[5, 5, 90, 60], category_id=-1, weight=0.75)
    (root / 'pseudo.json').write_text(json.dumps([unknown]))
    boxes = {
        image['file_name']: [
            names[box['category_id']]
            for box in data['annotations']
            if box['image_id'] == image['id'] and not box['iscrowd']
        ]
        for image in data['images']
    }
    return SimpleNamespace(root=root, data=data, boxes=boxes)


@pytest.fixture
def run(voc, tmp_path, monkeypatch):
    """Run one of mmdet's scripts in this process, on those photos."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('OVEXT_VOC', str(voc.root))
    monkeypatch.setenv('OVEXT_BENCHMARK', 'voc')
    monkeypatch.setenv('LOCAL_RANK', '0')  # or test.py would set it for good
    monkeypatch.setattr(Visualizer, '_instance_dict', type(Visualizer._instance_dict)())

    def run(script, *arguments, **options):
        options['experiment_name'] = uuid.uuid4().hex
        settings = [f'{key.replace("__", ".")}={value}' for key, value in options.items()]
        run_script(script, [*arguments, '--cfg-options', *settings])

    return run
