"""Write the files that test_files.py opens. Run it with a released version on PYTHONPATH.

    python tests/released/write_files.py /data/released tests/released/0.3.0.zip

The photos are small copies of scikit-image's (public domain and CC0), with made-up boxes.
"""

import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import skimage.data
from PIL import Image

from mmdet_ovext.apis import OVInferencer, calibrate, run_detection, score_results
from mmdet_ovext.apis.benchmark import run_benchmark
from mmdet_ovext.formats import ProbeSource
from mmdet_ovext.formats.pseudo_labels import UnknownBox, write_pseudo_labels

PHOTOS = ('astronaut', 'chelsea', 'coffee', 'rocket', 'camera')
CLASSES = ['cat', 'person']
MODEL = 'ov-dquo-mini'


def killed_at_third_image(work):
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        return
    prepare, calls = OVInferencer.prepare, iter(range(2))

    def counted(*args):
        if next(calls, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return prepare(*args)

    OVInferencer.prepare = counted
    try:
        work()
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def write_data():
    Path('photos').mkdir()
    for name in PHOTOS:
        Image.fromarray(getattr(skimage.data, name)()).resize((96, 72)).save(f'photos/{name}.jpg')
    images = [dict(id=i, file_name=f'{x}.jpg', width=96, height=72) for i, x in enumerate(PHOTOS)]
    boxes = [
        dict(id=1, image_id=0, category_id=2, bbox=[4, 2, 64, 70]),
        dict(id=2, image_id=1, category_id=1, bbox=[0, 0, 88, 72]),
    ]
    categories = [dict(id=i, name=name) for i, name in enumerate(CLASSES, start=1)]
    data = dict(images=images[:3], annotations=boxes, categories=categories)
    Path('val.json').write_text(json.dumps(data))
    sparse = [dict(boxes[0], score=0.8), dict(boxes[1], image_id=0, score=0.9)]
    Path('sparse.json').write_text(json.dumps(sparse))
    # A journal of detect knows a file by these, and no copy keeps them.
    states = {path.name: path.stat() for path in Path('photos').iterdir()}
    states = {name: [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in states.items()}
    Path('states.json').write_text(json.dumps(states))


def main(folder, archive):
    Path(folder).mkdir(parents=True)
    os.chdir(folder)
    write_data()
    data = ProbeSource('val.json', 'photos')

    def detect(out, photos='photos', **options):
        run_detection(photos, CLASSES, out, model=MODEL, draw=False, **options)

    killed_at_third_image(lambda: detect('killed-detect', per_class=True))
    killed_at_third_image(lambda: run_benchmark(MODEL, data, 'killed-benchmark', resamples=0))
    detect('detect', per_class=True)
    detect('uncut', [f'photos/{x}.jpg' for x in PHOTOS[:2]], per_class=True, score_thr=0)
    os.remove('uncut/detections.csv')
    Path('scores.json').write_text(json.dumps(score_results('uncut/detections.json', 'val.json')))
    run_benchmark(MODEL, data, 'benchmark', results=dict(sparse='sparse.json'), resamples=0)
    for model in (MODEL, 'gdino-mini'):
        calibrate('photos', ['dog', 'chair'], 0.5, f'{model}.json', model=model)
        shutil.rmtree(f'{model}-highest')
    for plot in Path('benchmark').glob('*.png'):
        Image.open(plot).resize((8, 8)).save(plot)
    write_pseudo_labels('pseudo.json', [UnknownBox(2, [20.5, 4, 70, 60.25], 0.75)])
    shutil.make_archive(archive.removesuffix('.zip'), 'zip', folder)


if __name__ == '__main__':
    main(sys.argv[1], os.path.abspath(sys.argv[2]))
