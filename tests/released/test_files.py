"""Files that 0.3.0 wrote (see write_files.py) open, and mean what they meant."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import detect_photos, score_results
from mmdet_ovext.apis.benchmark import run_benchmark
from mmdet_ovext.apis.detect import run
from mmdet_ovext.apis.report import write_report
from mmdet_ovext.apis.runs import load_runs
from mmdet_ovext.evaluation import GroundTruth, background_fp_metrics
from mmdet_ovext.formats import ProbeSource, read_json, read_pseudo_labels

WRITTEN_IN = '/data/released'
CLASSES, MODEL = ['cat', 'person'], 'ov-dquo-mini'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name('0.3.0.zip'), tmp_path)
    monkeypatch.chdir(tmp_path)
    summary = Path('benchmark/benchmark.json')
    summary.write_text(summary.read_text().replace(WRITTEN_IN, tmp_path.as_posix()))


@pytest.fixture
def calls(monkeypatch):
    """Gets an entry for each image that a model is given."""
    calls, prepare = [], OVInferencer.prepare
    monkeypatch.setattr(OVInferencer, 'prepare', lambda *x: calls.append(None) or prepare(*x))
    return calls


@pytest.mark.parametrize('model', [MODEL, 'gdino-mini'])
def test_a_calibration_flags_what_it_counted(model):
    record, inferencer = read_json(f'{model}.json'), OVInferencer(model, device='cpu')
    results = inferencer('photos', record['classes'], calibration=f'{model}.json')
    assert record['images']['alarms'] == 0 and not any(len(x.pred_instances) for x in results)
    thermal = np.random.default_rng(0).integers(7800, 8200, (72, 96), np.uint16)
    with pytest.raises(ValueError, match='deep pictures are stretched now'):
        inferencer(thermal, record['classes'], calibration=f'{model}.json')
    best = record['highest'][0]
    Path('lower.json').write_text(json.dumps(dict(record, score_thr=0)))
    [result] = inferencer(best['file_name'], record['classes'], calibration='lower.json')
    assert result.pred_instances.scores[0] == pytest.approx(record['score_thr'], rel=1e-4)


def test_a_killed_detection_continues(calls, monkeypatch):
    class AsWritten:
        """A photo with the path and times that it had then, which no copy keeps."""

        def __init__(self, path):
            self.path = path

        def __fspath__(self):
            return f'{WRITTEN_IN}/{self.path.as_posix()}'

        def stat(self):
            size, modified, changed = read_json('states.json')[self.path.name]
            return SimpleNamespace(st_size=size, st_mtime_ns=modified, st_ctime_ns=changed)

    monkeypatch.setattr(run, '_file_key', lambda path, key=run._file_key: key(AsWritten(path)))
    options = dict(model=MODEL, per_class=True, draw=False, device='cpu')
    resumed = detect_photos('photos', CLASSES, 'killed-detect', **options)
    whole = read_json('detect/detections.json')
    assert len(calls) == 5 - 2 and resumed['images'] == whole['images']
    assert len(resumed['annotations']) == len(whole['annotations']) > 0
    for now, then in zip(resumed['annotations'], whole['annotations'], strict=True):
        assert [now['score'], *now['bbox']] == pytest.approx(
            [then['score'], *then['bbox']], abs=1e-2
        )


def test_a_finished_detection_is_scored_and_replaced():
    scores, then = score_results('uncut/detections.json', 'val.json'), read_json('scores.json')
    assert {key: scores[key] for key in then} == pytest.approx(then) and then['AP50'] == 1
    assert len(detect_photos('photos/rocket.jpg', 'cat', 'detect', model=MODEL)['images']) == 1


def test_a_killed_benchmark_continues(calls):
    data = ProbeSource('val.json', 'photos')
    [row] = run_benchmark(MODEL, data, 'killed-benchmark', resamples=0, device='cpu')['rows']
    then = read_json('benchmark/benchmark.json')['rows'][0]['metrics']
    assert len(calls) == 3 - 2
    assert {key: row['metrics'][key] for key in then} == pytest.approx(then, abs=1e-4)


def test_a_benchmark_folder_gives_its_figures_and_a_report(calls):
    rows = read_json('benchmark/benchmark.json')['rows']
    for row, stored in zip(rows, load_runs('benchmark'), strict=True):
        metrics = background_fp_metrics(stored.answers, GroundTruth(stored.data.dataset))
        assert {key: metrics[key] for key in row['metrics']} == pytest.approx(row['metrics'])
    assert write_report('benchmark', 'report.html') == []
    run_benchmark(MODEL, ProbeSource('val.json', 'photos'), 'benchmark', resamples=0, device='cpu')
    assert not calls and os.path.getsize('benchmark/curve.png') > 1000


def test_pseudo_labels():
    assert read_pseudo_labels('pseudo.json', {2}, 'val.json') == [(2, [20.5, 4, 70, 60.25], 0.75)]
