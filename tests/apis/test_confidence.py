"""``ovext confidence``, from its files to its figures and plots."""

import importlib
import io
import json

import numpy as np
import pytest
from matplotlib.patches import StepPatch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_ovext.apis.confidence import measure_confidence, save_confidence
from mmdet_ovext.paths import resource_path
from mmdet_ovext.visualization import confidence as plots

CAT, BUS, DOG = 1, 2, 3
LEFT, RIGHT = [0, 0, 10, 10], [20, 0, 10, 10]
OBJECTS = [(1, CAT, LEFT), (1, BUS, RIGHT), (2, CAT, LEFT), (2, BUS, RIGHT)]
BOXES = [
    (1, CAT, [0, 0, 10, 5], 0.92),  # an IoU of exactly 0.5
    (1, CAT, LEFT, 0.62),  # a repeat, though it fits better
    (1, CAT, [45, 5, 10, 10], 0.77),  # inside the crowd
    (1, CAT, RIGHT, 0.42),  # on the bus
    (1, BUS, RIGHT, 0.32),
    (2, CAT, LEFT, 0.72),
    (2, BUS, [20, 0, 10, 4], 0.12),  # an IoU of 0.4: background, and the bus is missed
    (3, DOG, LEFT, 0.22),  # background
]


def dataset(objects=OBJECTS, names=('cat', 'bus', 'dog')):
    boxes = [dict(image_id=i, category_id=c, bbox=box, iscrowd=0) for i, c, box in objects]
    boxes.append(dict(image_id=1, category_id=CAT, bbox=[40, 0, 40, 40], iscrowd=1))
    return dict(
        info={},
        images=[dict(id=i, file_name=f'{i}.jpg', width=80, height=80) for i in (1, 2, 3)],
        categories=[dict(id=i, name=name) for i, name in enumerate(names, start=1)],
        annotations=[dict(box, id=i, area=1) for i, box in enumerate(boxes, start=1)],
    )


def results(boxes=BOXES):
    return [dict(image_id=i, category_id=c, bbox=box, score=s) for i, c, box, s in boxes]


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
        return name

    return save


@pytest.fixture
def measure(save):
    def measure(found=None, truth=None, **options):
        files = dict(mine=save('mine.json', results() if found is None else found))
        options.setdefault('novel_classes', ['bus'])
        return measure_confidence(files, save('ann.json', truth or dataset()), **options)

    return measure


@pytest.fixture
def command(monkeypatch, save):
    monkeypatch.syspath_prepend(resource_path('tools'))
    main = importlib.import_module('ovext.cli').main
    ann = save('ann.json', dataset())
    return lambda *args: main(['confidence', *args, '--ann', ann])


def group(mean, median, bins, missed=None, **more):
    histogram = [bins.count(index) for index in range(20)]
    expected = dict(mean=pytest.approx(mean), median=pytest.approx(median), histogram=histogram)
    expected['count'] = len(bins) + (missed or 0)
    return expected if missed is None else dict(expected, missed=missed, **more)


def test_the_figures_by_hand(measure):
    model = measure()['models']['mine']
    assert model['base'] == group(0.82, 0.82, [14, 18], missed=0, class_mean=pytest.approx(0.82))
    assert model['novel'] == group(0.16, 0.16, [6], missed=1, class_mean=0.16)
    assert model['background'] == group(0.17, 0.17, [2, 4])
    assert model['gap'] == pytest.approx(dict(mean=0.66, median=0.66, class_mean=0.66))
    assert model['classes']['dog'] == dict(
        split='base', objects=group(None, None, [], missed=0), background=group(0.22, 0.22, [4])
    )


def test_the_class_mean_counts_a_rare_class_like_a_frequent_one(measure):
    """Two cats at 0.92 and 0.72, and one dog at 0.22."""
    base = measure(truth=dataset([*OBJECTS, (3, DOG, LEFT)]))['models']['mine']['base']
    assert base == group(0.62, 0.72, [4, 14, 18], missed=0, class_mean=pytest.approx(0.52))


def test_a_model_with_no_box_misses_everything(measure):
    model = measure([], all_images=True)['models']['mine']
    assert model['base'] == model['novel'] == group(0, 0, [], missed=2, class_mean=0)
    assert model['background'] == group(None, None, [])


def test_a_list_for_a_part_of_the_images_is_refused(measure):
    with pytest.raises(
        ValueError, match='mine.json has no box for 2 of the 3 images.*--all-images'
    ):
        measure(results([(1, DOG, LEFT, 0.5)]))


def test_object_scores_are_those_of_pycocotools_matches(measure):
    rng = np.random.default_rng(0)

    def draw():
        box = rng.uniform([0, 0, 15, 15], [45, 10, 25, 25]).tolist()
        return int(rng.integers(1, 4)), int(rng.integers(1, 4)), box

    truth = dataset([draw() for _ in range(60)])
    found = results([(*draw(), rng.random()) for _ in range(150)])
    classes = measure(found, truth)['models']['mine']['classes']
    coco = COCO('ann.json')
    oracle = COCOeval(coco, coco.loadRes('mine.json'), 'bbox')
    oracle.evaluate()
    for category in truth['categories']:
        scores = [
            found[int(match) - 1]['score'] if match else 0
            for run in filter(None, oracle.evalImgs)
            if run['category_id'] == category['id'] and run['aRng'] == oracle.params.areaRng[0]
            for match, ignored in zip(run['gtMatches'][0], run['gtIgnore'], strict=True)
            if not ignored
        ]
        bins = [int(score * 20) for score in scores if score]
        assert bins and 0 in scores
        expected = group(np.mean(scores), np.median(scores), bins, missed=scores.count(0))
        assert classes[category['name']]['objects'] == expected


def test_lvis_background_is_only_where_the_class_was_checked(measure):
    truth = dataset()
    for image, absent, partial in zip(
        truth['images'], ([], [], [DOG]), ([], [BUS], []), strict=True
    ):
        image.update(neg_category_ids=absent, not_exhaustive_category_ids=partial)
    for category, frequency in zip(truth['categories'], 'frc', strict=True):
        category['frequency'] = frequency
    found = results([*BOXES, (3, CAT, LEFT, 0.9), (2, CAT, [60, 60, 9, 9], 1.0)])
    report = measure(found, truth, novel_classes=(), novel_where=dict(frequency='r'))
    assert report['models']['mine']['background'] == group(0.61, 0.61, [4, 19])
    assert report['models']['mine']['novel']['missed'] == 1


def test_classes_in_neither_list_are_left_out_but_are_no_background(measure):
    model = measure(results([(1, DOG, LEFT, 0.5)]), base_classes=['dog'], all_images=True)[
        'models'
    ]['mine']
    assert list(model['classes']) == ['dog', 'bus']
    assert model['background']['count'] == 0 and model['gap']['mean'] is None


def detections():
    """As ``ovext detect`` writes them, for the second photo and with no word of cats."""
    return dict(
        info=dict(settings=dict(per_class=False, score_thr=0)),
        images=[dict(id=1, file_name='photos/2.jpg', width=80, height=80)],
        categories=[dict(id=1, name='bus'), dict(id=2, name='dog')],
        annotations=results([(1, 1, RIGHT, 0.52), (1, 2, LEFT, 0.9)]),  # the "dog" is a cat
    )


def test_the_output_of_detect_counts_only_its_photos_and_classes(measure):
    model = measure(detections())['models']['mine']
    assert model['novel'] == group(0.52, 0.52, [10], missed=0, class_mean=0.52)
    assert (model['images'], model['base']['count'], model['background']['count']) == (1, 0, 0)


def test_plots_draw_the_shares(measure):
    report = measure()
    (panel,) = plots.overall_figure(report).axes
    steps = [patch for patch in panel.patches if isinstance(patch, StepPatch) and not patch.fill]
    drawn = [{i: v for i, v in enumerate(step.get_data().values) if v} for step in steps]
    assert drawn == [{2: 0.5, 4: 0.5}, {14: 0.5, 18: 0.5}, {6: 0.5}]
    assert [bars[0].get_height() for bars in panel.containers] == [0, 0.5]  # the missed
    (panel,) = plots.class_figure(report, ['bus']).axes
    assert (panel.get_title(), panel.containers[0][0].get_height()) == ('bus (2)', 0.5)


def test_a_page_that_is_drawn_over_keeps_nothing_of_the_last(measure):
    report = measure()

    def pixels(figure):
        figure.savefig(file := io.BytesIO(), format='raw')
        return file.getvalue()

    first = plots.class_figure(report, ['cat'])
    cat = pixels(first)
    assert plots.class_figure(report, ['bus'], first) is first
    assert pixels(first) == pixels(plots.class_figure(report, ['bus'])) != cat
    assert len(plots.class_figure(report, ['cat', 'bus'], first).axes) == 2


def test_names_stay_text_and_many_classes_get_pages(measure, monkeypatch, tmp_path):
    monkeypatch.setattr(plots, 'CLASSES_PER_PAGE', 1)
    names = ('../cat', r'$\bus^$', 'dog')  # as mathematics, the second cannot be drawn
    report = measure(truth=dataset(names=names), novel_classes=names[:2])
    written = [path.relative_to('out').as_posix() for path in save_confidence(report, 'out')]
    assert written == ['overall.png', 'novel-1.png', 'novel-2.png', 'confidence.json']
    assert sorted(path.name for path in tmp_path.iterdir()) == ['ann.json', 'mine.json', 'out']

    (tmp_path / 'out/base-7.png').write_text('not a plot')
    save_confidence(measure(novel_classes='bus'), 'out')
    left = sorted(path.stem for path in tmp_path.glob('out/*.png'))
    assert left == ['base-1', 'base-7', 'novel-1', 'overall']


def test_the_command_compares_two_models(command, save, capsys, tmp_path):
    files = save('a/r.json', results()), save('b/r.json', results([*BOXES, (2, BUS, RIGHT, 0.8)]))
    assert command(*files, '--novel-classes', 'bus', '--out', '.') == 0
    rows = [line.replace('|', ' ').split() for line in capsys.readouterr().out.splitlines()]
    assert ['a/r.json', 'novel', '2', '1', '0.160', '0.160', '0.160'] in rows
    assert ['b/r.json', 'gap', '-', '-', '0.260', '0.260', '0.260'] in rows
    report = json.loads((tmp_path / 'confidence.json').read_text())
    assert report['format_version'] == 1 and report['models']['b/r.json']['novel']['missed'] == 0
    assert {Image.open(f'{name}.png').format for name in ('overall', 'novel-1', 'base-1')} == {
        'PNG'
    }


@pytest.mark.parametrize(
    ('args', 'message'),
    [
        ('r.json --novel-classes buss', "unknown class 'buss'"),
        ('r.json --novel-where frequency r', "has no 'frequency'"),
        ('r.json --novel-where name Bus', 'ann.json: no category is novel'),
        ('r.json --novel-classes buss --novel-classes bus', "unknown class 'buss'"),
        ('r.json r.json --novel-classes bus', 'a different name for each of the 2 results'),
        ('r.json --names a b --novel-classes bus', 'a different name for each of the 1 results'),
        ('logits.json --novel-classes bus', 'logits.json: image 1 has a score outside 0 to 1'),
        ('r.json part.json --novel-classes bus', 'cover different photos or classes'),
        ('part.json --novel-classes cat', 'part.json: none of its classes is novel'),
        ('cut.json --novel-classes bus', 'boxes up to a score of 0.3 were dropped'),
        ('out/confidence.json --novel-classes bus', 'could overwrite this input'),
    ],
)
def test_bad_input_writes_nothing(command, save, capsys, tmp_path, args, message):
    for name in ('r.json', 'out/confidence.json'):
        save(name, results())
    save('logits.json', results([(1, CAT, LEFT, 0.5), (1, CAT, LEFT, -2)]))
    save('part.json', detections())
    save('cut.json', dict(detections(), info=dict(settings=dict(per_class=True, score_thr=0.3))))
    assert command(*args.split(), '--out', 'out') == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in (tmp_path / 'out').iterdir()] == ['confidence.json']
    assert json.loads((tmp_path / 'out/confidence.json').read_text()) == results()
