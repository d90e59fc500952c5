import re

import pytest

from mmdet_ovext.prompts import MAX_CLASSES, MAX_NAME_LENGTH, class_names


def test_a_string_is_one_class():
    assert class_names('can') == ('can',)
    assert class_names('st. bernard, large') == ('st. bernard, large',)


def test_order_and_spelling_are_the_callers():
    names = ['dump truck', 'truck', 'Dining_Table', 'bow_(weapon)', 'bow_(decorative_ribbons)']
    assert class_names(names) == tuple(names)
    assert class_names(iter(names)) == tuple(names)


def test_limits_are_inclusive():
    assert len(class_names(f'c{i}' for i in range(MAX_CLASSES))) == MAX_CLASSES
    assert class_names('x' * MAX_NAME_LENGTH) == ('x' * MAX_NAME_LENGTH,)


@pytest.mark.parametrize(
    'text, message',
    [
        ([], 'empty'),
        (None, 'got None'),
        ({'cat'}, 'ordered'),
        (['cat', 3], '3 is not a string'),
        ([['cat']], "['cat'] is not a string"),
        ('', "'' is blank"),
        ('caf\udce9', 'not UTF-8 text'),
        (['cat', ' \t'], "' \\t' is blank"),
        (['hot dog', 'hot_dog'], "'hot_dog' is repeated"),
        (['cat', 'dog', 'cat'], "'cat' is repeated"),
        (['hot dog', 'Hot  dog '], "'Hot  dog ' is repeated (first given as 'hot dog')"),
        (['x' * (MAX_NAME_LENGTH + 1)], '501 characters'),
        ([f'c{i}' for i in range(MAX_CLASSES + 1)], '50,001 classes'),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_lists_are_refused(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        class_names(text)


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
