import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from mmengine.config import Config

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.apis.sink_search.config import sink_config
from mmdet_ovext.apis.sink_search.search import rank_candidates
from mmdet_ovext.visualization.sink_search import draw_agreement, draw_counts

QUICK = ('--resamples', '100', '--out', 'out')


def test_winner_its_config_and_the_verdict(ovext, toy, data, tmp_path, capsys, monkeypatch):
    folder = Path('it\'s {{ fileDirname }} "é"')
    shutil.copytree(toy().parent, folder)
    model = ['--model', folder / 'colors.py', '--weights', folder / 'colors.safetensors']
    grid = ['--sinks', '32', '2', '--sink-discard', 'pair', 'joint']
    assert ovext('search-sinks', *model, *grid, *data.options, *QUICK) == 0

    ranking = json.loads(Path('out/search.json').read_text())['ranking']
    best = dict(num_sinks=32, init='mean', discard='pair', seed=0)
    assert len(ranking) == 1 + 2 * 3 * 2
    assert [ranking[i]['sinks'] for i in (0, 1, 4)] == [best, dict(best, discard='joint'), None]
    assert [entry['within_noise'] for entry in ranking[1:5]] == [True, False, False, False]
    printed = capsys.readouterr().out
    assert 'Best: 32 mean sinks, pair, AP 1.000 at FPR 0.05.' in printed
    assert 'lead over 1 of the 12 others is within noise' in printed
    assert 'gain over no sinks, 0.624, is beyond noise' in printed

    (elsewhere := tmp_path / 'elsewhere').mkdir()
    shutil.move('out/sinks.py', elsewhere)
    (elsewhere / 'mine.py').write_text("_base_ = 'sinks.py'\n")
    monkeypatch.chdir(elsewhere)
    inferencer = OVInferencer('mine.py')
    assert inferencer.settings['sinks'] == best
    assert inferencer.settings['weights'] == str(tmp_path / folder / 'colors.safetensors')
    [result] = inferencer(data.photos / '0.png', 'blue', score_thr=0)
    assert result.pred_instances.scores.tolist() == pytest.approx([0.6 / 32])


def test_plots_and_the_agreement_with_a_benchmark(ovext, toy, data, capsys):
    model, grid = toy(), ['--sinks', '2', '32', '--sink-init', 'mean', 'text:$?$']
    options = ['--model', model, *grid, '--sink-discard', 'pair', *data.options]
    assert ovext('benchmark', *options, '--resamples', '0', '--out', 'full') == 0
    search = ['search-sinks', *options, '--max-images', '12', *QUICK]
    assert ovext(*search, '--benchmark', 'full') == 0
    assert "4 candidates, AP here and on the benchmark's 24 images" in capsys.readouterr().out

    def scores(rows):
        return {
            tuple(x['sinks'].values())[:2]: x['metrics']['AP_fpr0.05'] for x in rows if x['sinks']
        }

    summary = json.loads(Path('out/search.json').read_text())
    few = scores(summary['ranking'])
    full = scores(json.loads(Path('full/benchmark.json').read_text())['rows'])
    expected = np.corrcoef([(few[key], full[key]) for key in full], rowvar=False)[0, 1]
    assert summary['agreement']['pearson_r'] == pytest.approx(expected) and few != full

    counts, agreement = Figure().subplots(1, 2)
    draw_counts(counts, summary)
    draw_agreement(agreement, summary)
    plain = few[2, 'text:$?$']  # the toy ignores such sinks
    assert counts.lines[0].get_xydata().tolist() == [[0, plain], [2, few[2, 'mean']], [32, 1]]
    assert agreement.lines[0].get_xydata().tolist() == [[few[2, 'mean'], full[2, 'mean']], [1, 1]]

    assert sorted(x.name for x in Path('out').glob('*.png')) == ['agreement.png', 'counts.png']
    assert ovext(*search) == 0
    assert [x.name for x in Path('out').glob('*.png')] == ['counts.png']
    Path('out/counts.png').write_text('mine')
    assert ovext(*search) == 2 and Path('out/counts.png').read_text() == 'mine'
    assert ovext(*search, '--model', toy(0.5), '--out', 'other', '--benchmark', 'full') == 2
    assert "has 0 of the search's candidates for these weights" in capsys.readouterr().err


def test_a_misspelt_initialisation_is_not_taken_for_a_string(ovext, data, capsys):
    for command in (['search-sinks', *data.options], ['detect', 'a.jpg', '--classes', 'cat']):
        with pytest.raises(SystemExit):
            ovext(*command, '--sink-init', 'meen')
        assert "'meen' is none of random, mean" in capsys.readouterr().err


def test_a_string_survives_the_config(tmp_path):
    sinks = dict(num_sinks=2, init='text:\'"\\é {{$NO_SUCH}} {{_base_.x}}')
    text = sink_config(resolve_model('gdino-mini'), sinks, [f'Best: {sinks["init"]}'])
    (tmp_path / 'sinks.py').write_text(text, 'utf-8')
    step = Config.fromfile(tmp_path / 'sinks.py').test_dataloader.dataset.pipeline[-1]
    assert step == dict(type='SinkPromptTransform', **sinks)


def test_no_sinks_wins_a_tie(ovext, toy, data, capsys):
    grid = ['--sinks', '8', '--sink-init', 'random']
    assert ovext('search-sinks', '--model', toy(), *grid, *data.options, *QUICK) == 0
    assert 'Best: no sinks' in capsys.readouterr().out
    assert OVInferencer('out/sinks.py').settings['sinks']['num_sinks'] == 0


def test_the_best_of_many_equals_owes_its_gain_to_luck():
    rng = np.random.default_rng(0)
    scores = np.array([0, *rng.standard_normal(35), 2.5])
    samples = scores + rng.standard_normal((2000, 37)) * (np.arange(37) > 0)
    variants = [None, *(dict(num_sinks=count) for count in range(1, 37))]
    found = rank_candidates(variants, [dict(AP=score) for score in scores], samples, 'AP')
    [baseline] = [entry for entry in found['ranking'] if entry['sinks'] is None]
    assert not baseline['within_noise']  # as one comparison of two
    assert found['gain'] == 2.5 < found['gain_by_luck']


def test_config_of_a_listed_model_replaces_only_its_sinks(tmp_path):
    spec, sinks = resolve_model('mm-gdino-t'), dict(num_sinks=8, init='random', discard='pair')
    (tmp_path / 'sinks.py').write_text(text := sink_config(spec, sinks, ['Best.']))
    config = Config.fromfile(tmp_path / 'sinks.py')
    assert "config_path('sinks/" in text
    assert (config.load_from, config.model) == (spec.weights, spec.config.model)
    *steps, _ = spec.config.test_dataloader.dataset.pipeline
    assert config.test_dataloader.dataset.pipeline == [
        *steps,
        dict(type='SinkPromptTransform', **sinks),
    ]


def test_what_cannot_be_searched(ovext, toy, color_model, data, capsys):
    for options, message in [
        (['--model', color_model()], 'cannot take attention sinks'),
        (['--model', toy(), '--sinks', '0'], 'nothing to search'),
        (['--model', toy(), '--resamples', '5'], 'resamples must be 100 or more'),
        (['--model', toy().rename('sinks.py'), '--out', '.'], 'could overwrite this input'),
    ]:
        assert ovext('search-sinks', *data.options, *QUICK, *options) == 2
        assert message in capsys.readouterr().err
    data.ann.write_text(json.dumps(dict(data.dataset, annotations=[])))
    assert ovext('search-sinks', '--model', toy(), *data.options) == 2
    assert 'no object to find' in capsys.readouterr().err


def test_config_keeps_the_score_threshold_of_its_model(tmp_path):
    (tmp_path / 'sinks.py').write_text(sink_config(resolve_model('gdino-mini'), None, []))
    (mine := tmp_path / 'mine.py').write_text("_base_ = 'sinks.py'\n")
    assert resolve_model(mine).score_thr == resolve_model('gdino-mini').score_thr != 0.3
    mine.write_text("_base_ = 'sinks.py'\ndefault_score_thr = 20\n")
    with pytest.raises(ValueError, match='default_score_thr must be between 0 and 1, got 20'):
        resolve_model(mine)


def test_a_search_does_not_replace_a_base_of_its_model(ovext, toy, data, capsys):
    options = ['--sinks', '8', '--sink-init', 'mean', *data.options, *QUICK]
    assert ovext('search-sinks', '--model', toy(), *options) == 0
    before = Path('out/sinks.py').read_text()
    Path('mine.py').write_text("_base_ = 'out/sinks.py'\n")
    assert ovext('search-sinks', '--model', 'mine.py', *options) == 2
    assert 'sinks.py could overwrite this input' in capsys.readouterr().err
    assert Path('out/sinks.py').read_text() == before
