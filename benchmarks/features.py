"""Time every feature as a command or script, and as a call in Python, on small and large inputs.

A command is timed from its start to its exit, and a call once its imports are done. Both include
loading the model. The cache of features starts empty each time, and that of names fills as the run
goes on. It needs Linux.
"""

import argparse
import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DQUO, GDINO = 'ov-dquo-mini', 'gdino-mini'
TRAIN = f'configs/ov_dquo/{DQUO}_clip-r50_ov-voc.py'
ONE_EPOCH = '--work-dir out --cfg-options train_cfg.max_epochs=1'
TEST = f'{TRAIN} weights/{DQUO}.safetensors'
PROBE_DQUO = f'configs/ov_dquo/{DQUO}_clip-r50_bgfp-voc.py weights/{DQUO}.safetensors'
PROBE_GDINO = f'configs/sinks/{GDINO}_sinks_bgfp-voc.py weights/{GDINO}.safetensors'
VOC, LVIS = '--ann val.json --images images', '--ann lvis.json --images squares'

# Each feature's command, and its call if it has one.
FEATURES = {
    'detect-photos': (
        f'ovext detect photos --classes cat dog --model {DQUO} --out out',
        f'OVInferencer({DQUO!r})("photos", ["cat", "dog"])',
    ),
    'detect-video': (
        f'ovext detect video.mp4 --classes cat dog --model {GDINO} --out out',
        f'OVInferencer({GDINO!r})("video.mp4", ["cat", "dog"])',
    ),
    'detect-still': (
        f'ovext detect still.jpg --classes cat dog --model {DQUO} --out out',
        f'OVInferencer({DQUO!r})("still.jpg", ["cat", "dog"])',
    ),
    'detect-names': (
        f'ovext detect square.jpg --classes-file names.txt --model {DQUO} --out out',
        f'OVInferencer({DQUO!r})("square.jpg", Path("names.txt"))',
    ),
    'detect-default': (
        'ovext detect photos --classes cat dog --out out',
        'OVInferencer()("photos", ["cat", "dog"])',
    ),
    'detect-tiled': (
        'ovext detect still.jpg --classes cat dog --min-object 400 --out out',
        'OVInferencer()("still.jpg", ["cat", "dog"], min_object=400)',
    ),
    'teach': (
        'ovext teach val.json --images images --out out/t.safetensors',
        'teach("val.json", "out/t.safetensors", images="images")',
    ),
    'calibrate': (
        f'ovext calibrate empty --classes zebra --alarm-rate 0.5 --model {DQUO} --out out/c.json',
        f'calibrate("empty", ["zebra"], 0.5, "out/c.json", model={DQUO!r})',
    ),
    'attention': (
        f'ovext attention still.jpg --classes cat dog --model {GDINO} --out out/a.jpg',
        f'save_attention("still.jpg", ["cat", "dog"], "out/a.jpg", model={GDINO!r})',
    ),
    'benchmark': (
        f'ovext benchmark --model {GDINO} {VOC} --out out',
        f'run_benchmark({GDINO!r}, ProbeSource("val.json", "images"), "out")',
    ),
    'search-sinks': (
        f'ovext search-sinks --model {GDINO} {VOC} --negatives-per-image 2 --out out',
        f'search_sinks({GDINO!r}, ProbeSource("val.json", "images", negatives_per_image=2), "out")',
    ),
    'probes': (
        'ovext probes --ann lvis.json --out out/p.json',
        'write_probes("out/p.json", "lvis.json")',
    ),
    'score': (
        'ovext score results.json --ann lvis.json',
        'score_results("results.json", "lvis.json")',
    ),
    'benchmark-results': (
        f'ovext benchmark --results a results.json {LVIS} --out out',
        'run_benchmark([], ProbeSource("lvis.json"), "out", results=dict(a="results.json"))',
    ),
    'report': (
        f'ovext report results.json {LVIS} --out out/r.html',
        'write_report("results.json", "out/r.html", ProbeSource("lvis.json", "squares"))',
    ),
    'confidence': (
        'ovext confidence results.json --ann lvis.json --novel-where frequency r --out out',
        'save_confidence(measure_confidence(dict(a="results.json"), "lvis.json", '
        'novel_where=dict(frequency="r")), "out")',
    ),
    'split': (
        'ovext split lvis.json --images squares --novel-classes 1 2 --out out',
        'split_annotations("lvis.json", "out", images="squares", novel_classes=["1", "2"])',
    ),
    'pseudo-label': (
        'ovext pseudo-label train.json --images images --rounds 1 --out out',
        'pseudo_label("train.json", "images", "out", rounds=1)',
    ),
    'train': (f'tools/train.py {TRAIN} {ONE_EPOCH}',),
    'dist-train': (f'tools/dist_train.sh {TRAIN} 2 {ONE_EPOCH}',),
    'test': (f'tools/test.py {TEST} --work-dir out',),
    'test-probing': (f'tools/test.py {PROBE_DQUO} --work-dir out',),
    'test-sinks': (f'tools/test.py {PROBE_GDINO} --work-dir out',),
    'dist-test-sinks': (f'tools/dist_test.sh {PROBE_GDINO} 2 --work-dir out',),
}
PROGRAM = """
import time
from pathlib import Path
from mmdet_ovext.apis import *
from mmdet_ovext.apis.attention import save_attention
from mmdet_ovext.apis.benchmark import run_benchmark
from mmdet_ovext.apis.report import write_report
from mmdet_ovext.apis.scoring import write_probes
from mmdet_ovext.apis.sink_search import search_sinks
from mmdet_ovext.formats import ProbeSource
start = time.perf_counter()
{call}
print('\\n', time.perf_counter() - start)
"""


def prepare(folder: Path, size: str, voc: Path) -> None:
    from feature_inputs import write_inputs

    write_inputs(folder, size, voc)
    for name in ('configs', 'tools', 'weights'):
        (folder / name).symlink_to(ROOT / name)


def run(arguments: list[str], folder: Path) -> tuple[float, float, str]:
    """Return a program's seconds, its peak memory in GB, and what it printed."""
    for path in (folder / 'out', *folder.glob('cache/*/features')):
        shutil.rmtree(path, ignore_errors=True)
    settings = dict(OVEXT_VOC=str(folder), OVEXT_CACHE=str(folder / 'cache'), PYTHON=sys.executable)
    with tempfile.TemporaryFile('w+') as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            arguments, cwd=folder, env=os.environ | settings, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        if status:
            raise SystemExit(f'{shlex.join(arguments)} failed:\n{log.read()}')
        return seconds, usage.ru_maxrss * 1024 / 1e9, log.read()


def measure(folder: Path, command: str, call: str | None = None) -> str:
    first, *rest = shlex.split(command)
    starts = {'': [sys.executable, '-m'], '.py': [sys.executable], '.sh': ['bash']}
    seconds, peak, _ = run([*starts[Path(first).suffix], first, *rest], folder)
    figures = f'command {seconds:.1f} s, {peak:.1f} GB'
    if call:
        *_, printed = run([sys.executable, '-c', PROGRAM.format(call=call)], folder)
        figures += f'; call {float(printed.split()[-1]):.2f} s'
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('voc', type=Path, help='the folder that OVEXT_VOC names')
    parser.add_argument(
        '--sizes', nargs='+', choices=('small', 'large'), default=['small', 'large']
    )
    parser.add_argument('--only', nargs='+', choices=FEATURES, default=FEATURES, metavar='FEATURE')
    args = parser.parse_args()
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as name:
            # A child's peak memory starts from its parent's, so this process imports nothing large.
            with multiprocessing.get_context('spawn').Pool(1) as pool:
                pool.apply(prepare, (Path(name), size, args.voc.resolve()))
            for feature in args.only:
                print(f'{feature}, {size}: {measure(Path(name), *FEATURES[feature])}', flush=True)


if __name__ == '__main__':
    main()
