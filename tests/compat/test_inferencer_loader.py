import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmengine.config import Config
from PIL import Image

from mmdet_ovext.apis import OVInferencer, read_image
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.compat import inferencer_loader

pytestmark = pytest.mark.filterwarnings('ignore')  # of COCO's classes and palette
RAMP = np.tile(np.arange(256, dtype=np.uint16), (64, 1))


@pytest.fixture(scope='module')
def stock():
    spec = resolve_model('ov-dquo-mini')
    return DetInferencer(spec.config.filename, spec.weights, 'cpu', show_progress=False)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ('thermal.png', 'signed.tif', 'open.jpg', 'grey.pgm')]
    Image.fromarray(7800 + 2 * RAMP).save(paths[0])
    cv2.imwrite(str(paths[1]), RAMP.astype(np.int16) * 4 - 500)
    for path in paths[2:]:
        Image.fromarray(RAMP.astype(np.uint8)).save(path)
    paths[2].write_bytes(paths[2].read_bytes()[:-2])  # without its end marker
    return [str(path) for path in paths]


def test_files_score_as_in_our_inferencer(stock, files):
    ours = OVInferencer('ov-dquo-mini', device='cpu')
    for path in files[:3]:
        [sample] = stock(path, texts=[['cat']], return_datasamples=True)['predictions']
        expected = ours(path, ['cat'], score_thr=0)[0].pred_instances
        torch.testing.assert_close(sample.pred_instances.scores.max(), expected.scores.max())


def test_files_are_drawn_as_read_and_arrays_as_given(stock, files, tmp_path):
    array = np.full((64, 96, 3), 7, np.uint8)
    options = dict(return_vis=True, pred_score_thr=1, out_dir=str(tmp_path / 'out'))
    found = stock([*files, array], texts=[['cat']] * 5, batch_size=2, **options)
    for picture, source in zip(found['visualization'], [*files, array], strict=True):
        # Some releases of matplotlib resample the picture.
        assert np.abs(picture.astype(int) - read_image(source)).mean() < 3
    names = {path.name for path in (tmp_path / 'out' / 'vis').iterdir()}
    assert len(names) == 5 and names > {'thermal.png', 'signed.tif', 'open.jpg', 'grey.pgm.jpg'}


@pytest.mark.parametrize(
    'step, brightest',
    [('LoadPicture', 255), ('mmdet.LoadPicture', 255), ('LoadImageFromFile', 8310 >> 8)],
)
def test_the_configs_step_picks_the_reader(files, step, brightest):
    steps = [dict(type=step, to_float32=True)]
    config = Config(dict(test_dataloader=dict(dataset=dict(pipeline=steps))))
    pipeline = DetInferencer.__new__(DetInferencer)._init_pipeline(config)
    for source in (files[0], dict(img_path=files[0])):
        image = pipeline(source)['img']
        assert image.dtype == np.float32 and image.max() == brightest
    assert pipeline(dict(img=np.full((2, 2, 3), 7, np.uint8)))['img'].max() == 7


def test_it_is_applied_once():
    assert not inferencer_loader.repair()
