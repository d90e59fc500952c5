"""Long runs of detect: kills, changes in between, a full disk and memory."""

import gc
import os
import random
import resource
import signal
import sys
import tracemalloc
import zlib
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image, ImageChops

from mmdet_ovext.apis import OVInferencer, detect_photos, run_detection
from mmdet_ovext.apis.detect import command as detect
from mmdet_ovext.storage import Journal

PACKAGE = str(Path(detect.__file__).parents[2])
CLASSES = ['red', 'blue']
NUM_IMAGES = 3 + 6


@pytest.fixture
def inferencer(color_model, patches, film, tmp_path, monkeypatch):
    """Fill in/, and have every run use one model, which notes in a file each image that it sees."""
    monkeypatch.chdir(tmp_path)
    moved = [ImageChops.offset(patches, -step, 0) for step in range(NUM_IMAGES)]
    film('in/c.mkv', moved[3:])
    for name, picture in zip('abe', moved, strict=False):
        picture.save(f'in/{name}.png')
    Path('in/d.jpg').write_text('not a photo')
    pipeline = [dict(type='LoadImageFromFile'), dict(type='Resize', scale_factor=1.0)]
    config = color_model(
        **{'test_dataloader.dataset.pipeline': [*pipeline, dict(type='PackDetInputs')]}
    )
    inferencer = OVInferencer(config, device='cpu')

    def note(_, inputs):
        with open('seen', 'a') as file:
            print(zlib.crc32(inputs[0].numpy().tobytes()), file=file)

    inferencer.model.register_forward_pre_hook(note)
    monkeypatch.setattr(detect, 'OVInferencer', lambda model: inferencer)
    return inferencer


def run(out='out', classes=CLASSES, **options):
    run_detection('in', classes, out, model='colors', **options)
    return contents(out)


def contents(folder):
    files = [path for path in Path(folder).rglob('*') if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def take_seen():
    seen = Counter(Path('seen').read_text().split())
    Path('seen').write_text('')
    return seen


def interrupt(inferencer, after):
    def stop(*_):
        if len(Path('seen').read_text().split()) > after:
            raise KeyboardInterrupt

    with inferencer.model.register_forward_hook(stop), pytest.raises(KeyboardInterrupt):
        run()
    take_seen()


def at_each_call(action, function):
    """Run ``function``, with an action at each call that the package makes in its work."""

    def profile(frame, event, _):
        if frame.f_code is Journal.__exit__.__code__:
            sys.setprofile(None)
        elif event.startswith('c_') and frame.f_code.co_filename.startswith(PACKAGE):
            action()

    sys.setprofile(profile)
    try:
        return function()
    finally:
        sys.setprofile(None)


def test_twenty_kills_lose_and_repeat_nothing(inferencer, in_child):
    expected, calls = run('whole'), []
    at_each_call(lambda: calls.append(None), lambda: run('counted'))
    assert list(take_seen().values()) == [2] * NUM_IMAGES
    rng, states = random.Random(0), set()
    for trial in range(20):
        # One point in each twentieth of the run, so that no phase is left out.
        left = iter(range(int((trial + rng.random()) / 20 * 0.99 * len(calls))))
        out = f'out{trial}'

        def step(left=left):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        assert in_child(lambda out=out, step=step: at_each_call(step, lambda: run(out))) == -9
        for name, content in contents(out).items():  # whatever can be seen is whole
            assert Path(name).name.startswith(('.', 'unfinished')) or content == expected[name]
        states.add(len(Path('seen').read_text().split()))
        assert run(out) == expected
        seen = take_seen()
        assert len(seen) == NUM_IMAGES
        assert seen.total() <= NUM_IMAGES + 1  # the image that was in the model
    assert len(states) >= 5 and NUM_IMAGES in states


@pytest.mark.parametrize(
    'options, message',
    [
        (dict(score_thr=0.5), 'score_thr was 0.3 and is now 0.5'),
        (dict(classes=['red']), r"classes was \['red', 'blue'\] and is now \['red'\]"),
        (dict(per_class=True), 'per_class was False'),
        (dict(frame_stride=2), 'frame_stride was 1'),
    ],
)
def test_other_settings_wait_until_the_run_is_finished(inferencer, options, message):
    interrupt(inferencer, after=4)
    with pytest.raises(ValueError, match=f'unfinished.journal .*{message}'):
        run(**options)
    run()
    assert take_seen().total() == NUM_IMAGES - 4
    assert run(**options) == run('fresh', **options)


def test_other_weights_are_refused(inferencer, color_model, monkeypatch):
    interrupt(inferencer, after=1)
    monkeypatch.setattr(detect, 'OVInferencer', OVInferencer)
    with pytest.raises(ValueError, match='weights was'):
        run_detection('in', CLASSES, 'out', model=color_model(scores=(0.8, 0.2, 0.1)))


def test_files_changed_added_or_lost_since_the_kill(inferencer, patches):
    Image.new('RGB', patches.size).save('in/a.bmp')
    before = os.stat('in/a.bmp')
    interrupt(inferencer, after=NUM_IMAGES)  # all but the last photo
    patches.rotate(180).save('in/a.bmp')  # of the same size and, as after a copy, the same date
    os.utime('in/a.bmp', ns=(before.st_atime_ns, before.st_mtime_ns))
    patches.transpose(Image.FLIP_TOP_BOTTOM).save('in/a0.png')  # takes the number of b.png
    os.remove('in/b.png')
    os.remove('out/drawn/00002_a.jpg')
    resumed = run()
    assert take_seen().total() == 3
    assert resumed == run('fresh')


def test_a_full_disk_leaves_earlier_results_whole(inferencer, in_child):
    earlier, expected = run(classes=['green']), run('fresh')
    take_seen()

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (80_000, 80_000))
        with pytest.raises(OSError, match='unfinished.journal: cannot be written: .* free space'):
            run()

    assert in_child(fill) == 0
    for name in ('detections.json', 'detections.csv', 'summary.txt'):
        assert Path('out', name).read_bytes() == earlier[name]
    assert 1 < (done := take_seen().total()) < NUM_IMAGES
    assert run() == expected
    assert take_seen().total() <= NUM_IMAGES - done + 1


def test_memory_does_not_grow_with_the_frames(inferencer, patches, film):
    held, count = [], iter(range(1000))

    def measure(*_):
        if next(count) in (40, 240):
            gc.collect()
            # Allocations elsewhere include the interpreter's own caches, which fill slowly.
            ours = [tracemalloc.Filter(True, glob) for glob in (f'{PACKAGE}/*', '*/json/*')]
            traces = tracemalloc.take_snapshot().filter_traces(ours).traces
            held.append(sum(trace.size for trace in traces))

    inferencer.model.register_forward_hook(measure)
    path = film('long.mkv', [patches.resize((40, 20))] * 241)
    tracemalloc.start()
    try:
        dataset = detect_photos(path, CLASSES, 'out', model='colors', draw=False)
    finally:
        tracemalloc.stop()
    assert len(dataset['annotations']) == 2 * 241
    assert held[1] - held[0] < 200 * 200  # a frame's two boxes alone take 500 bytes
