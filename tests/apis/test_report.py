"""The page in a real browser, on a run that is small enough to score by hand."""

import importlib
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from mmdet_ovext.apis import score_results
from mmdet_ovext.apis.benchmark import run_benchmark
from mmdet_ovext.apis.report import write_report
from mmdet_ovext.formats import ProbeSource
from mmdet_ovext.paths import resource_path

MARKUP = '</script><!--<b id="markup">$data & é'
BOX, ASIDE = [10, 10, 40, 40], [60, 5, 30, 20]
# Photos 0 and 1 hold a cat and photo 2 the other class. That leaves 21 negative prompts, so an FPR
# of 0.05 allows one false box, and 0.1 two.
OBJECTS = [(0, 1), (1, 1), (2, 2)]
BOXES = [
    *[(0, 1, BOX, 0.9), (1, 1, BOX, 0.5), (2, 2, BOX, 0.3)],
    *[(3, 2, BOX, 0.805), (4, 1, BOX, 0.605), (3, 2, ASIDE, 0.405), (0, 2, BOX, 0.2)],
]


def results(path, boxes):
    path.parent.mkdir(exist_ok=True)
    keys = ('image_id', 'category_id', 'bbox', 'score')
    path.write_text(json.dumps([dict(zip(keys, box, strict=True)) for box in boxes]))
    return path


def embedded(path):
    [data] = re.findall('application/json">(.*?)</script>', path.read_text('utf-8'))
    return json.loads(data)


@pytest.fixture
def source(tmp_path):
    images = [dict(id=i, file_name=f'<i>{i}.png', width=100, height=80) for i in range(12)]
    for image in images:
        Image.new('RGB', (100, 80), (20 * image['id'], 0, 200)).save(tmp_path / image['file_name'])
    dataset = dict(
        images=images,
        categories=[dict(id=1, name='cat'), dict(id=2, name=MARKUP)],
        annotations=[dict(image_id=i, category_id=c, bbox=BOX) for i, c in OBJECTS],
    )
    (tmp_path / 'ann.json').write_text(json.dumps(dataset))
    return ProbeSource(tmp_path / 'ann.json', images=tmp_path)


@pytest.fixture(scope='module')
def browser():
    program = next(filter(None, map(shutil.which, ('chromium', 'chromium-browser'))), None)
    if not program:
        pytest.skip('no chromium on PATH')
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, source, tmp_path):
    """Two runs, of which the second has no false box. The page may load nothing but itself."""
    runs = [results(tmp_path / 'noisy.json', BOXES), results(tmp_path / 'clean.json', BOXES[:3])]
    assert write_report(runs, tmp_path / 'out/report.html', source, 'all') == []
    page, events = browser.new_page(offline=True), []
    page.on('pageerror', lambda error: events.append(error.message))
    page.on('console', lambda message: events.append(message.text))  # such as a refused resource
    page.on('request', lambda request: events.append(request.url))
    page.goto(url := (tmp_path / 'out/report.html').as_uri())
    yield page
    page.close()
    assert [event for event in events if not event.startswith('data:')] == [url]


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def figures(page):
    """The threshold; AP, AP50 and positive prompts with a box; FPR, boxes and negative prompts."""
    return texts(page, '#threshold, #figures dd')


def test_the_page_opens_at_an_fpr_of_five_percent(page):
    # One of two cats is 51 of 101 recall points; the other class has none left.
    assert figures(page) == ['0.608', '0.252', '0.252', '33.3%', '0.0476', '1', '4.8%']
    assert texts(page, '#runs button') == ['0.252', '0.252', '0.500', '1.000', *['1.000'] * 4]
    assert texts(page, '#runs tbody tr:first-child td')[5:] == ['1.000', '1.000', '12', '3', '21']
    assert texts(page, '#most-false td') == [MARKUP, '1', '0.0909', '0.000', '1']
    assert texts(page, '#lowest-ap td')[5:] == ['cat', '0', '0.0000', '0.505', '2']
    assert texts(page, 'figcaption *') == [MARKUP, '0.805', '<i>3.png']
    assert page.locator('#markup').count() == 0
    assert '1 negative prompts, 0.8 to 0.82' in texts(page, '#scores title')
    assert '1 positive prompts, 0.48 to 0.5' in texts(page, '#scores title')
    assert page.locator('#curves polyline').count() == 2


def test_a_card_shows_its_photo_and_box(page, tmp_path):
    page.locator('figure svg').screenshot(path=tmp_path / 'card.png')
    card = Image.open(tmp_path / 'card.png').convert('RGB')
    assert card.getpixel((card.width // 2, card.height - 9)) == pytest.approx((60, 0, 200), abs=5)
    box = page.locator('.box')
    assert [int(box.get_attribute(key)) for key in ('x', 'y', 'width', 'height')] == BOX


def test_the_slider_moves_figures_charts_and_gallery(page):
    slider = page.locator('#slider')
    dot = float(page.locator('#curves circle').get_attribute('cy'))
    slider.fill('30')  # 0.3, and a box must score above it
    assert figures(page) == ['0.3', '0.500', '0.500', '66.7%', '0.1429', '3', '9.5%']
    assert texts(page, 'figcaption b') == [MARKUP, 'cat']
    assert texts(page, '.box title') == ['0.805', '0.405', '0.605']
    assert texts(page, '#most-false td:nth-child(2)') == ['2', '1']
    assert float(page.locator('#curves circle').get_attribute('cy')) < dot
    assert float(page.locator('.cut').get_attribute('x1')) == pytest.approx(56 + 0.3 * 488)

    slider.press('ArrowLeft')
    assert figures(page)[:4] == ['0.29', '1.000', '1.000', '100.0%']
    slider.press('End')
    assert figures(page) == ['1', '0.000', '0.000', '0.0%', '0.0000', '0', '0.0%']
    assert page.locator('figure').count() == 0


def test_a_run_and_a_target_can_be_chosen(page):
    page.locator('#runs button').nth(2).click()
    assert figures(page)[:2] == ['0.407', '0.500']
    assert texts(page, '.box title') == ['0.805', '0.605']
    page.select_option('#run', index=1)  # keeps the target
    assert figures(page) == ['0', '1.000', '1.000', '100.0%', '0.0000', '0', '0.0%']
    page.locator('#slider').fill('30')
    page.select_option('#run', index=0)  # keeps the threshold
    assert figures(page)[:2] == ['0.3', '0.500']


@pytest.mark.parametrize('low, high', [(0, 1), (-6, 9)])
def test_the_figures_are_those_of_score(source, tmp_path, low, high):
    random = np.random.default_rng(0)
    boxes = [
        (image, category, (BOX + random.uniform(0, 9, 4)).tolist(), random.uniform(low, high))
        for image in range(12)
        for category in (1, 2)
        for _ in range(6 if (image, category) in OBJECTS else 1)
    ]
    write_report(results(tmp_path / 'run.json', boxes), tmp_path / 'report.html', source)
    [run] = embedded(tmp_path / 'report.html')['runs']
    scores = score_results(tmp_path / 'run.json', source.ann_file)
    assert run['AP'] == pytest.approx(scores['AP'], abs=1e-6) and run['AP'] > 0
    for target in run['targets']:
        stop = run['stops'][target['stop']]
        expected = [scores[f'{key}_fpr{target["FPR"]}'] for key in ('score_thr', 'AP', 'FPR')]
        assert [stop['threshold'], stop['AP'], stop['FPR']] == pytest.approx(expected, abs=1e-6)
    assert [run['stops'][end]['threshold'] for end in (0, -1)] == [low, high]
    assert [sum(run['histogram'][side]) for side in ('positive', 'negative')] == [3, 21]


def test_the_size_is_bounded_with_many_classes_and_runs(tmp_path):
    dataset = dict(
        images=[dict(id=0)],
        categories=[dict(id=c, name=f'class {c}') for c in range(1203)],
        annotations=[dict(image_id=0, category_id=c, bbox=BOX) for c in range(200)],
    )
    (tmp_path / 'ann.json').write_text(json.dumps(dataset))
    boxes = [(0, c, BOX, c % 97 / 97) for c in range(1203)] + [(0, 1202, BOX, 0.999)] * 50
    runs = [results(tmp_path / f'{i}/run.json', boxes) for i in range(6)]
    assert write_report(runs, tmp_path / 'report.html', ProbeSource(tmp_path / 'ann.json')) == []
    shown = embedded(tmp_path / 'report.html')['runs']
    assert [len(run['gallery']) for run in shown] == [40] * 6
    card = shown[0]['gallery'][0]
    assert (card['name'], card['photo'], card['scores']) == ('class 1202', None, [0.999] * 10)
    assert (tmp_path / 'report.html').stat().st_size < 6 * 100_000


def test_a_run_without_boxes_has_a_report(source, tmp_path):
    write_report(results(tmp_path / 'run.json', []), tmp_path / 'report.html', source, 'all')
    [run] = embedded(tmp_path / 'report.html')['runs']
    assert (run['AP'], run['gallery'], run['stops'][0]['most_false']) == (0, [], [])


def test_the_command_reads_benchmarks_and_names_an_unreadable_photo(
    source, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(resource_path('tools'))
    for folder, boxes in dict(a=BOXES, b=BOXES[:3]).items():
        run_benchmark(
            [],
            source,
            folder,
            results=dict(m=results(tmp_path / f'{folder}.json', boxes)),
            asked='all',
        )
    (tmp_path / '<i>4.png').write_text('not a photo')
    assert importlib.import_module('ovext.cli').main(['report', 'a', 'b']) == 1
    assert '<i>4.png: not a photo' in capsys.readouterr().err
    noisy, clean = embedded(tmp_path / 'outputs/report.html')['runs']
    assert (noisy['name'], clean['name']) == ('m (a)', 'm (b)')
    assert [card['photo'] for card in noisy['gallery']] == [0, None, 1]


@pytest.mark.parametrize(
    'run, out, message',
    [('run.json', 'run.json', 'must end in .html'), ('run.html', 'run.html', 'could overwrite')],
)
def test_no_input_is_overwritten(source, tmp_path, run, out, message):
    with pytest.raises(ValueError, match=message):
        write_report(results(tmp_path / run, BOXES), tmp_path / out, source)
