import pytest

from mmdet_ovext.formats import split_classes


def test_a_novel_where_that_fits_nothing_is_reported():
    categories = [dict(id=1, name='cat', frequency='f'), dict(id=2, name='yak', frequency='r')]
    dataset = dict(images=[], annotations=[], categories=categories)
    assert split_classes(dataset, 'a.json', novel_where=dict(frequency='r')) == (('cat',), ('yak',))
    with pytest.warns(UserWarning, match=r"a.json: .*'rare'.* no category; .*\['f', 'r'\]"):
        split = split_classes(dataset, 'a.json', novel_where=dict(frequency='rare'))
    assert split == (('cat', 'yak'), ())
