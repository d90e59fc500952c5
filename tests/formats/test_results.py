"""A results list gives the same answers, or the same error, however it is saved."""

import json
import os
from collections import defaultdict

import numpy as np
import pytest

from mmdet_ovext.formats import Answer, read_annotations, read_results, results, write_results
from mmdet_ovext.formats.asked import read_asked, write_asked

DATASET = dict(images=[dict(id=i) for i in (9, 2, 5)], categories=[dict(id=c) for c in (4, -1)])
GOOD = dict(image_id=2, category_id=4, bbox=[1, 2, 3, 4], score=0.5)
# Only the first is parsed in batches.
ENCODINGS = ('utf-8', 'utf-8-sig', 'utf-16')


@pytest.fixture(params=ENCODINGS)
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(results, 'BOXES_PER_BATCH', 7)

    def read(text):
        (tmp_path / 'r.json').write_text(text, encoding=request.param)
        return plain(read_results(tmp_path / 'r.json', DATASET, 'ann.json')[1].values())

    return read


def plain(answers):
    return {a.prompt: np.column_stack([a.boxes_xywh, a.scores]).tolist() for a in answers}


@pytest.mark.parametrize('count', [0, 1, 7, 60])
def test_boxes_are_grouped_and_ranked_with_ties_in_file_order(read, count):
    rng, expected = np.random.default_rng(count), defaultdict(list)
    records = [
        dict(
            score=int(rng.integers(4)) / 3,
            image_id=int(rng.choice([9, 2, 5])),
            category_id=int(rng.choice([4, -1])),
            bbox=(rng.random(4) * 10.0 ** rng.integers(-9, 9)).tolist(),
            segmentation=dict(counts='},{'),
        )
        for _ in range(count)
    ]
    for record in sorted(records, key=lambda record: -record['score']):
        prompt = record['image_id'], record['category_id']
        expected[prompt].append([*record['bbox'], record['score']])
    for record in records[9:12]:
        record['image_id'] = float(record['image_id'])  # as arrays export it
    assert read(json.dumps(records, indent=1)) == expected


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(image_id=3), 'unknown image_id 3'),
        (dict(image_id='2'), "unknown image_id '2'.* in quotes"),
        (dict(image_id=True), "'image_id' must be"),
        (dict(category_id=4.5), "'category_id' must be"),
        (dict(category_id=0), 'unknown category_id 0'),
        (dict(score=True), "'score' must be"),
        (dict(score='0.5'), "'score' must be"),
        (dict(score=float('nan')), "'score' must be.*got nan"),
        (dict(score='HUGE'), "'score' must be.*got inf"),
        (dict(bbox=[1, 2, 3]), "'bbox' must be"),
        (dict(bbox=[1, 2, 3, 4, 5]), "'bbox' must be"),
        (dict(bbox=[1, 2, -3, 4]), "'bbox' must be"),
        (dict(bbox=[1, 2, 3, -1e-9]), "'bbox' must be"),
        (dict(bbox=[None, 2, 3, 4]), "'bbox' must be"),
        (None, 'must be an object'),
    ],
)
def test_a_bad_record_is_named_by_its_place_in_the_file(read, change, message):
    text = json.dumps([*[GOOD] * 17, change and {**GOOD, **change}, GOOD])
    with pytest.raises(ValueError, match=rf'r\.json: results\[17\]: {message}'):
        read(text.replace('"HUGE"', '1e999'))


@pytest.mark.parametrize('text', ['', json.dumps([GOOD] * 9)[:-9], '[]]'])
def test_a_damaged_file_is_refused(read, text):
    with pytest.raises(ValueError, match=r'r\.json: not valid JSON'):
        read(text)


@pytest.mark.parametrize('key', ['image_id', 'note'])
def test_text_in_a_code_page_is_refused_with_the_name_of_the_file(tmp_path, key):
    text = json.dumps([{**GOOD, key: 'café'}], ensure_ascii=False)
    (path := tmp_path / 'r.json').write_text(text, encoding='cp1252')
    with pytest.raises(ValueError, match=r"r\.json: not valid JSON \('utf-8' codec"):
        read_results(path, DATASET, 'ann.json')


@pytest.mark.skipif(not os.path.isdir('/dev/fd'), reason='pipes have no path')
@pytest.mark.parametrize('encoding', ENCODINGS)
def test_a_pipe_is_read_once(encoding):  # as in `ovext score <(zcat results.json.gz)`
    source, sink = os.pipe()
    with open(source, 'rb'):
        with open(sink, 'w', encoding=encoding) as file:
            json.dump([GOOD], file)
        answers = read_results(f'/dev/fd/{source}', DATASET, 'ann.json')[1]
    assert plain(answers.values()) == {(2, 4): [[1, 2, 3, 4, 0.5]]}


@pytest.mark.parametrize('image_id', [2, 'a\n"é', 'not-utf8-\udcff'])
def test_what_is_written_has_every_digit(tmp_path, image_id):
    rows = np.random.default_rng(0).random((5, 5)) * 10.0 ** np.arange(-20, 30, 10)
    answers = [Answer.from_rows(image_id, c, part) for c, part in enumerate(np.split(rows, [0, 3]))]
    write_results(path := tmp_path / 'r.json', answers)
    assert json.loads(path.read_bytes()) == [
        dict(image_id=image_id, category_id=c, bbox=row[:4], score=row[4])
        for (_, c), table in plain(answers).items()
        for row in table
    ]
    dataset = dict(images=[dict(id=image_id)], categories=[dict(id=c) for c in range(3)])
    assert plain(read_results(path, dataset, 'ann.json')[1].values()) == plain(answers[1:])


@pytest.mark.parametrize('parent', ['pets', 'cat'])
def test_boxes_and_prompts_of_a_parent_category_are_left_out(tmp_path, parent):
    images = [dict(id=2, file_name='a.jpg', width=9, height=9)]
    categories = [dict(id=0, name=parent), dict(id=4, name='cat', supercategory=parent)]
    content = dict(images=images, categories=categories, annotations=[GOOD])
    (ann := tmp_path / 'ann.json').write_text(json.dumps(content))
    dataset, boxes = read_annotations(ann), [dict(GOOD, category_id=0, score=0.9), GOOD]
    own = [dict(id=0, name='pets'), dict(id=4, name='cat')]
    files = [boxes, dict(content, categories=own, annotations=boxes)]
    for found in files[: 2 if parent == 'pets' else 1]:
        (path := tmp_path / 'r.json').write_text(json.dumps(found))
        assert plain(read_results(path, dataset, ann)[1].values()) == {(2, 4): [[1, 2, 3, 4, 0.5]]}
    write_asked(asked := tmp_path / 'asked.json', {}, [(2, 0), (2, 4)], {0: parent, 4: 'cat'})
    assert read_asked(path, asked, dataset) == {(2, 4)}
