import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdet_ovext.prompts import class_names, plain_name

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.fixture(scope='module')
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp('classes')

    def read(content, name='classes.txt'):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return class_names(folder / name)

    return read


@pytest.mark.parametrize(
    'content',
    [
        'café\na man, walking',
        '\ufeffcafé\r\na man, walking\r\n\r\n',
        'café\ra man, walking\r',
        '# mine\n\n  café\u00a0\n\t\na man, walking \t\n',
        'café,,\n,,\n"a man, walking",,\n',
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    (tmp_path / 'classes.txt').write_bytes(content.encode())
    assert class_names(tmp_path / 'classes.txt') == ('café', 'a man, walking')


@pytest.mark.parametrize(
    'content, message',
    [
        (b'\n', 'the class list is empty'),
        (b'cat\nCat\n', "'Cat' is repeated"),
        (b'cat, dog, bus\n', 'one name per line'),
        (b'1\tcat\n2\tdog\n', 'one name per line'),
        (b'1,cat\n2,dog\n', 'one name per line'),
        (b'[\n  "cat",\n  "dog"\n]\n', 'JSON, YAML or a numbered list'),
        (b'names:\n  0: cat\n  1: dog\n', 'JSON, YAML or a numbered list'),
        (b'- cat\n- dog\n', 'JSON, YAML or a numbered list'),
        (b'1. cat\n2. dog\n', 'JSON, YAML or a numbered list'),
        ('café'.encode('cp1252'), 'save it as UTF-8'),
        ('cat'.encode('utf-16'), 'save it as UTF-8'),
        ('cat'.encode('utf-16-le'), 'not UTF-8 text'),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / 'classes.txt').write_bytes(content)
    with pytest.raises(ValueError, match=f'classes.txt: .*{message}'):
        class_names(tmp_path / 'classes.txt')


@pytest.mark.parametrize(
    'content',
    [
        "train: ../train/images\nval: ../valid/images\n\nnc: 3\nnames: ['dog', 'no', '007']\n",
        'path: ../d\nnames:\n  1: no  # not false\n  0: dog\n  2: 007\n',
        '\ufeffnames:\r\n- dog\r\n- no\r\n- 007\r\n',
    ],
)
def test_yolo_names(read, content):
    assert read(content, 'data.yaml') == ('dog', 'no', '007')


@pytest.mark.parametrize(
    'content, message',
    [
        ('train: images\nnc: 2\n', "no 'names'"),
        ('nc: 3\nnames: [dog, cat]\n', "'nc' is '3', but 'names' has 2"),
        ('names:\n  1: dog\n  2: cat\n', "numbered 0 to 1, and has the key '2'"),
        ('names:\n  0: dog\n  0: cat\n', "line 3 repeats the key '0'"),
        ('names: obj.names\n', "must be a list of class names, got 'obj.names'"),
        ('names: [dog\n', 'not valid YAML'),
    ],
)
def test_bad_yolo_names(read, content, message):
    with pytest.raises(ValueError, match=f'data.yaml: .*{message}'):
        read(content, 'data.yaml')


def test_a_comment_after_a_name_is_no_part_of_it(read):
    assert read('dog  # any breed, size\nplayer #7\n"cat" #all\n') == ('dog', 'player #7', 'cat')


@pytest.mark.parametrize(
    'name, content',
    [
        ('gdino.txt', 'dog . person .\n'),
        ('coral.txt', '0  person\n1  bicycle\n'),
        ('labels.txt', '0 person\n1 bicycle\n3 car\n'),
        ('labels.txt', '1 person\n3 car\n17 cat'),
        ('labels.txt', '2 car\n3 motorcycle\n5 bus'),
        ('labels.txt', '17 cat\n1 person\n3 car'),
        ('labels.txt', 'car 3\ncat 17'),
        ('labels.txt', '0:person\n1:dog'),
        ('labels.txt', '1.person\n2.dog'),
        ('labels.txt', '1)person\n2)dog'),
        ('labels.txt', '0-person\n1-dog'),
        ('labels.txt', 'person 1\nbicycle 2\n'),
        ('labels.txt', 'person: 1\nbicycle: 2\n'),
        ('ids.txt', 'dog, 1\nperson, 2\n'),
        ('groups.csv', 'dog, animal\nbus, vehicle\n'),
        ('synsets.txt', 'n01440764 tench, Tinca tinca\nn01443537 goldfish\n'),
        ('label_map.pbtxt', "item {\n  id: 1\n  name: 'dog'\n}\n"),
        ('header.csv', 'Class name\ndog\n'),
        ('pasted.txt', '```text\ndog\n```\n'),
        ('cell.csv', '"traffic\nlight"\ndog\n'),
        ('obj.data', 'classes = 2\nnames = data/obj.names\n'),
        ('data.txt', 'train: images\nnames: [dog]\n'),
    ],
)
def test_other_formats_are_refused_with_their_line(read, name, content):
    with pytest.raises(ValueError, match=f'{name}: .*{re.escape(repr(content.splitlines()[0]))}'):
        read(content, name)


@pytest.mark.parametrize(
    'names',
    [
        ('7 up', '2 wheeler'),
        ('1 euro', '2 euro'),
        ('stage 1', 'stage 2'),
        ('airbus 320', 'boeing 737'),
        ('2-door car', '4-wheel drive'),
        ('cat', '2 wheeler', '7 up', '2.5 inch disk'),
        ('tench, Tinca tinca', "man's hat", 'sign: stop'),
    ],
)
def test_names_that_only_resemble_other_formats(read, names):
    assert read('\n'.join(names)) == names


@pytest.mark.parametrize(
    'content', ['id name\n0 person\n1 dog', 'Class ID\ncar 3\ncat 17', 'background\n1 cat\n2 dog']
)
def test_a_header_does_not_hide_class_numbers(read, content):
    with pytest.raises(ValueError, match=f'line 2, {content.splitlines()[1]!r}, .* class number'):
        read(content)


words = st.lists(st.text('abnoyÉß猫', min_size=1, max_size=4), min_size=1, max_size=3).map(' '.join)
name_lists = st.lists(words, min_size=1, max_size=5, unique_by=plain_name)


@seeded
@given(
    name_lists,
    st.sampled_from(['', '\ufeff', '# mine\n\n']),
    st.sampled_from(['{}', ' {}\t', '"{}"', "'{}',", '{},,', '{};', '{}  # a, b', '{}\n']),
    st.sampled_from(['\n', '\r\n', '\r']),
    st.sampled_from(['classes.txt', 'classes.csv']),
)
def test_any_layout_of_lines_gives_the_names(read, names, opening, line, ending, file):
    assert read(opening + ending.join(map(line.format, names)), file) == tuple(names)


@seeded
@given(name_lists, st.booleans(), st.booleans(), st.booleans())
def test_any_layout_of_yaml_gives_the_names(read, names, numbered, flow, unicode):
    content = dict(nc=len(names), names=dict(enumerate(names)) if numbered else names)
    text = yaml.safe_dump(content, default_flow_style=flow, allow_unicode=unicode)
    assert read(text, 'data.yaml') == tuple(names)


@seeded
@given(
    name_lists,
    st.sampled_from(['{0}{1}{2}', '{2}{1}{0}']),
    st.sampled_from(['\t', ',', ', ', ';', ' ', '  ', ': ', ' = ', ' | ']),
)
def test_class_numbers_never_become_part_of_a_name(read, names, line, separator):
    lines = [line.format(number, separator, name) for number, name in enumerate(names)]
    with pytest.raises(ValueError, match=re.escape(f'line 1, {lines[0]!r}, looks like')):
        read('\n'.join(lines))


pieces = st.sampled_from([*'\n\r\t\0 ,;:#"\'[]{}&*!-?.0', 'names', 'nc', 'dog', 'cat', '\n  '])


@seeded
@given(
    st.binary(max_size=20) | st.lists(pieces, max_size=14).map(''.join).map(str.encode),
    st.sampled_from(['a.txt', 'a.csv', 'a.yaml']),
)
def test_any_content_gives_names_from_it_or_an_error_with_the_file(read, content, file):
    try:
        names = read(content, file)
    except ValueError as error:
        assert re.search(rf'{file}: \S+ \S', str(error)) and '\n' not in str(error)
    else:
        assert all(word.encode() in content for name in names for word in name.split())
