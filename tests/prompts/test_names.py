import re

import pytest
from mmdet.datasets import LVISV1Dataset, Objects365V1Dataset, Objects365V2Dataset

from mmdet_ovext.formats import split_classes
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
    'name',
    [
        'dog . person .',
        'dog,person',
        'dog;person',
        'dog, person',
        'cat, dog, bird',
        'cat, dog, and bird',
        'dog; person',
        'dog. person',
        'dog.person',
        'dog | person',
        'tv. traffic light',
        'a cat, a dog',
        'car, building',
        'st. bernard, cat',
        'red, blue',
        'a cat. a dog.',
        'dog\nperson',
        "['dog', 'cat']",
    ],
)
def test_several_classes_in_one_name_are_refused(name):
    for text in (name, ['bus', name]):
        with pytest.raises(ValueError, match=re.escape(f'{name!r} looks like several classes')):
            class_names(text)


@pytest.mark.parametrize(
    'names',
    [
        LVISV1Dataset.METAINFO['classes'],
        Objects365V1Dataset.METAINFO['classes'],
        Objects365V2Dataset.METAINFO['classes'],
        (
            'tench, Tinca tinca',
            'a st. bernard.',
            'rex, a dog',
            'dog .',
            '1,000 lire',
            '(x)',
            'u.s. flag',
        ),
        ('a red thing, on the left', 'a man, walking', 'st. bernard', 'mr. potato head', 'dog,'),
        ('cup, on the left', 'small, white dog', 'bow (weapon, wooden)', '2.5 inch disk', 'no. 5'),
    ],
)
def test_real_names_and_phrases_are_one_class_each(names):
    assert class_names(names) == tuple(names)


def test_a_category_of_a_data_set_is_one_class_however_it_is_spelt():
    categories = [dict(id=1, name='nuts,bolts'), dict(id=2, name='person; individual')]
    dataset = dict(categories=categories, annotations=[])
    split = split_classes(dataset, 'a.json', novel_classes=['nuts,bolts'])
    assert split == (('person; individual',), ('nuts,bolts',))
