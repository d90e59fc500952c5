import json

import pytest
from mmdet.datasets import CocoDataset

from mmdet_ovext.formats import ProbeSource, read_probe_set
from mmdet_ovext.formats.pope import pope_files, read_pope

NAMES = {1: 'cat', 2: 'dining table', 3: 'apple'}


def line(image_id, words, label, spelling='image'):
    text = f'Is there {words} in the {spelling}?'
    return json.dumps(dict(image=f'COCO_val2014_{image_id:012}.jpg', text=text, label=label))


@pytest.fixture
def pope(tmp_path):
    """Read POPE files on two images: a cat in 7, and an apple in 9."""
    dataset = dict(
        images=[dict(id=i, file_name=f'{i}.jpg', width=8, height=8) for i in (7, 9)],
        categories=[dict(id=i, name=name) for i, name in NAMES.items()],
        annotations=[dict(image_id=i, category_id=c, bbox=[0] * 4) for i, c in ((7, 1), (9, 3))],
    )
    (tmp_path / 'ann.json').write_text(json.dumps(dataset))

    def read(files, encoding='utf-8', **options):
        for name, lines in files.items():
            (tmp_path / name).write_text('\n'.join(lines), encoding)
        paths = [tmp_path / name for name in files]
        return read_probe_set(ProbeSource(tmp_path / 'ann.json', tmp_path, paths, **options))

    return read


def test_pope_union_splits_and_skipped_questions(pope):
    cat, boxless = line(7, 'a cat', 'yes'), line(9, 'a cat', 'yes')
    files = {
        'coco_pope_random.json': [line(7, 'an apple', 'no', 'imange'), cat, boxless],
        'mine.jsonl': [cat, boxless, line(9, 'a dining table', 'no')],
    }
    data = pope(files)
    assert [(p.image_id, data.text(p), p.positive) for p in data.probes] == [
        (7, ('cat', 'apple'), (True, False)),
        (9, ('dining table',), (False,)),
    ]
    assert data.splits == dict(random={(7, 1), (7, 3)}, mine={(7, 1), (9, 2)})
    assert data.notes == [
        'POPE has 4 distinct questions (random 3, mine 3).',
        'Questions with the label yes but no box are skipped: 1.',
    ]
    assert pope(files, classes=['apple']).prompts() == [(7, 3)]

    saved = {name: [f' {text} \r\n\r' for text in lines] for name, lines in files.items()}
    assert pope(saved, 'utf-8-sig') == data


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        (line(7, 'a cat', 'no'), r'the label is no, but .*ann\.json has a cat there'),
        (line(8, 'a cat', 'no'), r'COCO_val2014_000000000008\.jpg is not in .*--available-only'),
        (line(7, 'a yak', 'no'), "'yak' is not among the categories"),
        (line(7, 'any cat', 'no'), "'text' must read"),
        (line(7, 'a cat', 'maybe'), "'label' must be yes or no"),
        ('{"image": "7.jpg"}', "'text' is missing"),
        ('[1]', 'must be one JSON object'),
        ('{"image": ', 'not one JSON object'),
    ],
)
def test_bad_pope_line_is_named(text, message, pope):
    with pytest.raises(ValueError, match=rf'p\.json: line 3: {message}'):
        pope({'p.json': [line(9, 'a cat', 'no'), '', text]})


def test_available_only_counts_what_it_leaves_out(pope, tmp_path):
    files = {'p.json': [line(image_id, 'a dining table', 'no') for image_id in (7, 8, 9)]}
    with pytest.raises(FileNotFoundError, match=r'7\.jpg: no such photo, nor any other'):
        pope(files, available_only=True)
    (tmp_path / '9.jpg').touch()
    data = pope(files, available_only=True)
    assert data.prompts() == [(9, 2)]
    assert '2 of 3 images, such as 7.jpg' in data.notes[1]


def test_the_three_pope_files_give_5127_prompts(shared, tmp_path):
    questions = [q for file in pope_files([shared / 'pope']).values() for q in read_pope(file)]
    ids = {name: index for index, name in enumerate(CocoDataset.METAINFO['classes'])}
    dataset = dict(  # the real boxes are of three photos only
        images=[dict(id=image_id) for image_id in {question.image_id for question in questions}],
        categories=[dict(id=index, name=name) for name, index in ids.items()],
        annotations=[
            dict(image_id=question.image_id, category_id=ids[question.name], bbox=[0, 0, 1, 1])
            for question in questions
            if question.present
        ],
    )
    (tmp_path / 'ann.json').write_text(json.dumps(dataset))
    source = ProbeSource(tmp_path / 'ann.json', pope=[shared / 'pope'])
    data = read_probe_set(source, with_files=False)
    assert (len(data.probes), len(data.prompts()), len(set(data.prompts()))) == (500, 5127, 5127)
    assert sum(probe.positive.count(False) for probe in data.probes) == 3627
    assert [len(prompts) for prompts in data.splits.values()] == [3000] * 3


def test_photos_at_hand_of_lvis_and_voc(shared):
    lvis = ProbeSource(shared / 'lvis/lvis_val_100.json', shared / 'lvis', available_only=True)
    data = read_probe_set(lvis)
    assert len(data.probes) == 7 and '89 of 96 images' in data.notes[0]  # four have no prompt

    data = read_probe_set(ProbeSource(shared / 'voc12_xml/VOC2012/ImageSets/Main/val.txt'))
    assert len(data.prompts()) == 30 * 20
    assert all(data.photo(probe.image_id).is_file() for probe in data.probes)


def test_draws_keep_what_an_image_has_and_grow_by_adding(shared):
    def draw(**sizes):
        return read_probe_set(ProbeSource(shared / 'lvis/lvis_val_100.json', **sizes))

    whole = {probe.image_id: probe.positive for probe in draw().probes}
    sample = draw(max_images=64, positives_per_image=2, negatives_per_image=2)
    assert len(sample.probes) == 64
    for probe in sample.probes:
        for kind in (True, False):
            assert probe.positive.count(kind) == min(2, whole[probe.image_id].count(kind))
    assert set(sample.prompts()) < set(draw(max_images=80, negatives_per_image=3).prompts())
    assert draw(max_images=64, seed=1).prompts() != draw(max_images=64).prompts()
    with pytest.raises(ValueError, match='max_images must be 1 or more, got 0'):
        draw(max_images=0)


def test_pope_refuses_renumbered_images(pope, tmp_path):
    ann = tmp_path / 'ann.json'
    ann.write_text(ann.read_text().replace('7.jpg', '000000000123.jpg'))
    with pytest.raises(ValueError, match=r'image 7 of .* is 000000000123\.jpg, not COCO_val2014_'):
        pope({'p.json': [line(7, 'an apple', 'no')]})


def test_one_class_or_pope_file_needs_no_list(pope, tmp_path):
    files = {'p.json': [line(7, 'an apple', 'no'), line(9, 'a cat', 'no')]}
    assert pope(files, classes='cat').prompts() == [(9, 1)]
    source = ProbeSource(tmp_path / 'ann.json', pope=str(tmp_path / 'p.json'))
    assert read_probe_set(source).prompts() == [(7, 3), (9, 1)]


def test_an_image_set_elsewhere_is_not_taken_for_its_namesake(tmp_path):
    for folder in ('ImageSets', 'MySets'):
        (tmp_path / folder / 'Main').mkdir(parents=True)
        (tmp_path / folder / 'Main/val.txt').write_text('000001')
    with pytest.raises(ValueError, match='must lie in ImageSets/Main'):
        read_probe_set(ProbeSource(tmp_path / 'MySets/Main/val.txt'))
