import numpy as np
import pytest
from mmdet.registry import TRANSFORMS
from mmengine.config import Config
from PIL import Image

from mmdet_ovext import config_path
from mmdet_ovext.apis.inference.pipeline import pipeline_steps


@pytest.mark.parametrize('route', ['train', 'test'])
def test_a_shipped_config_loads_pictures_as_a_viewer_shows_them(tmp_path, route):
    config = Config.fromfile(config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py'))
    steps = config.train_dataloader.dataset.pipeline if route == 'train' else pipeline_steps(config)
    load = TRANSFORMS.build(steps[0])
    (tmp_path / 'a.pgm').write_bytes(b'P5 3 1 4095\n' + np.array([0, 2048, 4095], '>u2').tobytes())
    Image.new('RGBA', (2, 1), (255, 0, 0, 0)).save(tmp_path / 'a.png')
    deep, clear = (load(dict(img_path=str(tmp_path / name))) for name in ('a.pgm', 'a.png'))
    assert deep['img'].tolist() == [[[0] * 3, [128] * 3, [255] * 3]]
    assert deep['ori_shape'] == deep['img_shape'] == (1, 3)
    assert clear['img'].tolist() == [[[255] * 3] * 2]


def test_mmcvs_options(tmp_path):
    Image.new('RGB', (2, 1), (1, 2, 3)).save(tmp_path / 'a.png')
    (tmp_path / 'bad.png').touch()
    load = TRANSFORMS.build(dict(type='LoadPicture', to_float32=True, ignore_empty=True))
    image = load(dict(img_path=str(tmp_path / 'a.png')))['img']
    assert image.dtype == np.float32 and image.tolist() == [[[3, 2, 1]] * 2]
    assert load(dict(img_path=str(tmp_path / 'bad.png'))) is None
    with pytest.raises(ValueError, match='bad.png: not a photo'):
        TRANSFORMS.build(dict(type='LoadPicture'))(dict(img_path=str(tmp_path / 'bad.png')))
