import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from mmdet_ovext.apis.benchmark import run_benchmark
from mmdet_ovext.apis.runs import load_runs
from mmdet_ovext.evaluation import GroundTruth, background_fp_metrics
from mmdet_ovext.formats import ProbeSource

QUICK = ('--resamples', '50', '--out', 'out')
THREE_OF_EIGHT = 38 / 101  # recall points up to 3 / 8


def summary():
    return json.loads(Path('out/benchmark.json').read_text())


def csv_rows():
    with open('out/table.csv', encoding='utf-8-sig', newline='') as file:
        return list(csv.DictReader(file))


def test_rows_gains_and_files(ovext, toy, color_model, data, tmp_path):
    outside = [dict(box, score=0.1) for box in data.dataset['annotations'][::3]]
    (tmp_path / 'red only.json').write_text(json.dumps(outside))
    models = ['--model', toy(), color_model().rename(tmp_path / 'plain.py')]
    more = [
        '--results',
        '=SUM(1)|$x^$',
        'red only.json',
        '--asked',
        'all',
        '--sink-init',
        'mean',
        'dots',
    ]
    assert ovext('benchmark', *models, *more, *data.options, *QUICK) == 0

    base, mean, dots, plain, other = rows = summary()['rows']
    assert [row['name'] for row in rows[:4]] == [
        'colors',
        'colors + 24 mean sinks, argmax',
        'colors + 24 dots sinks, argmax',
        'plain',
    ]
    with_sinks = (88 / 101 + 2) / 3  # only the darkest photo scores under 0.6 / 24
    expected = [THREE_OF_EIGHT, with_sinks, THREE_OF_EIGHT, 1 / 3]
    found = [row['metrics']['AP_fpr0.05'] for row in (base, mean, dots, other)]
    assert found == pytest.approx(expected)
    assert mean['gains']['AP_fpr0.05'] == pytest.approx(with_sinks - THREE_OF_EIGHT)
    assert mean['gain_intervals']['AP_fpr0.05'][0] > 0.2
    low, high = dots['intervals']['AP_fpr0.05']
    assert low < THREE_OF_EIGHT < high and dots['gain_intervals']['AP_fpr0.05'] == [0, 0]  # paired
    assert 'gains' not in plain and plain['metrics']['boxes_score0.25'] == 0

    table = Path('out/table.md').read_text().replace(' ', '')
    assert '|colors+24meansinks,argmax|0.957(+0.581)|' in table
    assert r'|=SUM(1)\|\$x^\$|0.333|' in table
    lines = csv_rows()
    assert [line['model'] for line in lines[3:]] == ['plain', "'=SUM(1)|$x^$"]
    assert (lines[1]['init'], float(lines[1]['AP50']), lines[0]['AP_gain']) == ('mean', 1, '')
    assert float(lines[1]['AP_fpr0.05_gain']) == mean['gains']['AP_fpr0.05']
    for name in ('scatter.png', 'curve.png'):
        with Image.open(f'out/{name}') as picture:
            assert (31, 119, 180) in {c for _, c in picture.convert('RGB').getcolors(2**20)}

    for row, run in zip(rows, load_runs('out'), strict=True):
        assert run.name == row['name'] and run.data.photo(3) == data.photos / '3.png'
        assert background_fp_metrics(run.answers, GroundTruth(run.data.dataset)) == row['metrics']
    data.ann.write_text(json.dumps(dict(data.dataset, annotations=[], images=[dict(id=1)])))
    with pytest.raises(ValueError, match='no longer give the prompts of this run'):
        next(load_runs('out'))


def test_unusable_photos_cost_only_themselves_until_mended(ovext, toy, data, tmp_path, capsys):
    command = ['benchmark', '--model', toy(**{'model.log': str(tmp_path / 'log')})]
    whole = {i: (data.photos / f'{i}.png').read_bytes() for i in range(4)}
    (data.photos / '0.png').write_bytes(b'no photo')
    (data.photos / '1.png').unlink()
    Image.new('RGB', (50, 10), 'red').save(data.photos / '2.png')
    Image.new('RGB', (100, 10), 'red').save(data.photos / '3.png')
    assert ovext(*command, *data.options, *QUICK) == 1
    errors = capsys.readouterr().err
    assert all(f'{name}.png: ' in errors for name in '012') and 'annotation says 100 x 10' in errors
    assert [photo['image_id'] for photo in summary()['unusable']] == [0, 1, 2]
    assert {line['negative_prompts'] for line in csv_rows()} == {'42'}
    assert 'left out of every row: 3' in Path('out/table.md').read_text()

    (tmp_path / 'log').unlink()
    for i, content in whole.items():
        (data.photos / f'{i}.png').write_bytes(content)
    assert ovext(*command, *data.options, *QUICK) == 0
    assert (tmp_path / 'log').read_text().split() == ['5', '15', '25', '35']
    assert summary()['rows'][0]['metrics']['AP_fpr0.05'] == pytest.approx(THREE_OF_EIGHT)


def test_other_settings_are_refused(ovext, toy, data, capsys):
    command = ['benchmark', *data.options, *QUICK, '--model', toy()]
    assert ovext(*command) == 0
    before = summary()
    for change, message in [
        (['--sinks', '8'], 'num_sinks was [24] and is now [8]'),
        (['--max-images', '5'], "prompts was '72 ("),
        (['--weights', toy(0.5).with_suffix('.safetensors')], 'weights was'),
    ]:
        assert ovext(*command, *change) == 2
        assert message in capsys.readouterr().err
    assert summary() == before


def test_one_config_with_two_weights(toy, data, tmp_path):
    config, weights = toy(), toy(0.01).with_suffix('.safetensors')
    source = ProbeSource(data.ann, data.photos)
    rows = run_benchmark([config, (config, weights)], source, tmp_path, sinks=[0], resamples=0)[
        'rows'
    ]
    assert [row['name'] for row in rows] == [str(config), f'{config} ({weights})']
    assert [row['metrics']['AP_fpr0.01'] for row in rows] == pytest.approx([THREE_OF_EIGHT, 1])


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ([], 'nothing to benchmark'),
        (['--model', 'MODEL', 'MODEL'], '2 rows would be named'),
        (['--model', 'MODEL', 'gdino-xxl'], "unknown model 'gdino-xxl'"),
        (['--model', 'MODEL', '--results', 'x', 'gone.json'], 'gone.json: no such file'),
        (['--model', 'MODEL', '--images', 'elsewhere'], 'no photo could be used'),
        (['--model', 'MODEL', '--sinks', '-1'], 'num_sinks must be'),
        (['--results', 'x', 'benchmark.json', '--out', '.'], 'could overwrite this input'),
    ],
)
def test_bad_input_fails_before_any_output(options, message, ovext, toy, data, capsys):
    Path('benchmark.json').write_text('[]')
    model = toy()
    options = [model if option == 'MODEL' else option for option in options]
    assert ovext('benchmark', *data.options, *QUICK, *options) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob('out/**/*.*')) and Path('benchmark.json').read_text() == '[]'


def test_detections_of_fewer_photos_are_no_row(ovext, data, capsys):
    Path('d.json').write_text(
        json.dumps(dict(data.dataset, images=data.dataset['images'][:2], annotations=[]))
    )
    assert ovext('benchmark', '--results', 'x', 'd.json', *data.options, *QUICK) == 2
    assert "image 2 was not asked for 'red'" in capsys.readouterr().err


def test_probes_answered_outside_are_what_score_counts(ovext, data):
    draw = ['--ann', data.ann, '--max-images', '10', '--negatives-per-image', '1', '--seed', '4']
    assert ovext('probes', *draw, '--out', 'probes.json') == 0
    images = json.loads(Path('probes.json').read_text())['images']
    assert {prompt['name'] for prompt in images[0]['prompts']} < {'red', 'green', 'blue'}
    results = [
        dict(image_id=i['image_id'], category_id=p['category_id'], bbox=[i['image_id'], 2, 20, 6])
        for i in images
        for p in i['prompts']
    ]
    Path('results.json').write_text(json.dumps([dict(box, score=0.5) for box in results]))
    assert ovext('score', 'results.json', *draw, '--json', 'scores.json') == 0
    scores = json.loads(Path('scores.json').read_text())
    assert [scores[key] for key in ('AP', 'FPR_score0.25', 'negative_prompts')] == [1, 1, 10]
    assert ovext('probes', *draw, '--out', data.ann) == 2


def test_pope_gets_a_table_per_split(ovext, shared):
    Path('none.json').write_text('[]')
    root = shared / 'pope'
    pope = [
        '--ann',
        root / 'instances_val2014_3.json',
        '--pope',
        root,
        '--images',
        root / 'val2014',
    ]
    assert (
        ovext(
            'benchmark',
            '--results',
            'x',
            'none.json',
            '--asked',
            'all',
            *pope,
            '--available-only',
            *QUICK,
        )
        == 0
    )
    assert [line['split'] for line in csv_rows()] == ['all', 'random', 'popular', 'adversarial']
    assert [line['negative_prompts'] for line in csv_rows()[1:]] == ['9'] * 3
    table = Path('out/table.md').read_text()
    assert '497 of 500 images' in table and '## popular' in table


def test_a_list_is_scored_on_the_prompts_that_were_asked(ovext, data, capsys):
    part = ['--max-images', '10', '--negatives-per-image', '1']
    assert ovext('probes', *data.options, *part, '--out', 'probes.json') == 0
    images = json.loads(Path('probes.json').read_text())['images']
    boxes = [  # nothing for the last image
        dict(image_id=x['image_id'], category_id=p['category_id'], bbox=[0, 0, 5, 5], score=0.5)
        for x in images[:-1]
        for p in x['prompts']
    ]
    Path('part.json').write_text(json.dumps(boxes))
    for command in (['score'], ['report'], ['benchmark', *QUICK, '--results', 'x']):
        assert ovext(*command, 'part.json', *data.options) == 2
        assert 'part.json has no box for 54 of the 72 prompts' in capsys.readouterr().err
        assert ovext(*command, 'part.json', *data.options, *part, '--asked', 'probes.json') == 0

    for asked, rate in ('probes.json', 9 / 10), ('all', 9 / 48):
        assert ovext('score', 'part.json', *data.options, '--asked', asked, '--json', 's.json') == 0
        assert json.loads(Path('s.json').read_text())['FPR_score0.25'] == rate
    # The rows of a benchmark must answer the same prompts.
    assert (
        ovext('benchmark', '--results', 'x', 'part.json', '--asked', 'probes.json', *data.options)
        == 2
    )
    assert 'was not asked for' in capsys.readouterr().err
    data.dataset['categories'][0]['name'] = 'cat'
    data.ann.write_text(json.dumps(data.dataset))
    assert ovext('score', 'part.json', *data.options, '--asked', 'probes.json') == 2
    assert "category 1 is not 'red' in the annotations" in capsys.readouterr().err


def test_a_report_refuses_data_options_that_it_would_ignore(ovext, toy, data, capsys):
    run_benchmark(str(toy()), ProbeSource(data.ann, data.photos), 'out', resamples=0)
    for options in (['--classes', 'red'], ['--ann', data.ann]):
        assert ovext('report', 'out', *options) == 2
        assert 'are for results files' in capsys.readouterr().err


def test_data_with_nothing_to_find_still_has_rates(ovext, toy, data):
    data.ann.write_text(json.dumps(dict(data.dataset, annotations=[])))
    assert ovext('benchmark', '--model', toy(), *data.options, *QUICK) == 0
    assert [(line['AP'], line['AP_gain']) for line in csv_rows()] == [('', '')] * 2
    assert [line['boxes_score0.25'] for line in csv_rows()] == ['66', '18']
    assert '0.000' not in Path('out/table.md').read_text()
    assert ovext('report', 'out') == 0


def test_stored_answers_are_not_scored_against_a_resized_annotation(ovext, toy, data, capsys):
    command = ['benchmark', '--model', toy(), *data.options, *QUICK]
    assert ovext(*command) == 0
    data.dataset['images'][4].update(width=200, height=20)
    data.ann.write_text(json.dumps(data.dataset))
    assert ovext(*command) == 1
    assert 'annotation says 200 x 20' in capsys.readouterr().err
    assert summary()['rows'][0]['metrics']['images'] == 23


def test_a_printed_threshold_keeps_the_boxes_that_were_counted(ovext, toy, data, capsys):
    model = toy(false_score=0.60004)  # 0.6000 would let every false box in
    detect = ['detect', 'photos', '--classes', 'red', 'green', 'blue', '--per-class', '--no-draw']
    assert ovext(*detect, '--model', model, '--score-thr', '0', '--out', 'all') == 0
    assert ovext('score', 'all/detections.json', *data.options) == 0
    assert ovext('report', 'all/detections.json', *data.options, '--out', 'page.html') == 0
    [row] = [line for line in capsys.readouterr().out.splitlines() if 'FPR <= 0.05' in line]
    _, _, _, threshold, _, false_boxes, *_ = map(str.strip, row.split('|'))
    assert f'"threshold":{threshold},' in Path('page.html').read_text() and false_boxes == '0'
    assert ovext(*detect, '--model', model, '--score-thr', threshold) == 0
    assert f'Boxes above {threshold}: 9.' in capsys.readouterr().out  # photos 15 to 23
