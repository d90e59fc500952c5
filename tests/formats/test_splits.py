import pytest

from mmdet_ovext.formats import split_classes


def test_a_novel_where_that_fits_nothing_is_reported():
    categories = [dict(id=1, name='cat', frequency='f'), dict(id=2, name='yak', frequency='r')]
    dataset = dict(images=[], annotations=[], categories=categories)
    assert split_classes(dataset, 'a.json', novel_where=dict(frequency='r')) == (('cat',), ('yak',))
    with pytest.warns(UserWarning, match=r"a.json: .*'rare'.* no category; .*\['f', 'r'\]"):
        split = split_classes(dataset, 'a.json', novel_where=dict(frequency='rare'))
    assert split == (('cat', 'yak'), ())


@pytest.mark.filterwarnings('error')
def test_a_file_marked_as_all_base_has_nothing_to_hold_out():
    categories = [dict(id=1, name='cat', split='base'), dict(id=2, name='yak', split='base')]
    dataset = dict(images=[], annotations=[], categories=categories)
    assert split_classes(dataset, 'a.json', novel_where=dict(split='novel')) == (('cat', 'yak'), ())
    with pytest.warns(UserWarning, match='holds out no category'):
        split_classes(dataset, 'a.json', novel_where=dict(split='Novel'))
    categories[1]['split'] = 'unseen'
    with pytest.warns(UserWarning, match='holds out no category'):
        split_classes(dataset, 'a.json', novel_where=dict(split='novel'))
