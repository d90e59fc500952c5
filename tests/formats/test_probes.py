from collections import Counter

import pytest

from mmdet_ovext.formats import Probe, list_probes
from mmdet_ovext.formats.probes import thin_probes


def dataset(images, category_ids=(5, 1, 3)):
    return dict(
        images=images,
        categories=[dict(id=c) for c in category_ids],
        annotations=[dict(image_id=1, category_id=3, iscrowd=1)],
    )


def test_a_crowd_is_positive_and_every_other_class_negative():
    assert list_probes(dataset([dict(id=2), dict(id=1)])) == [
        Probe(2, (5, 1, 3), (False, False, False)),
        Probe(1, (5, 1, 3), (False, False, True)),
    ]


def test_lvis_asks_only_for_listed_negatives():
    images = [dict(id=1, neg_category_ids=[5]), dict(id=2, neg_category_ids=[])]
    assert list_probes(dataset(images)) == [Probe(1, (5, 3), (False, True))]


def test_draw_is_seeded_even_and_independent_of_other_images():
    many = list_probes(dataset([dict(id=i) for i in range(500)], range(10)))
    probes = thin_probes(many, negatives_per_image=2)
    assert all(probe.positive.count(False) == 2 for probe in probes)
    assert 3 in probes[1].category_ids
    assert all(70 < n < 130 for n in Counter(c for p in probes for c in p.category_ids).values())

    alone = thin_probes(list_probes(dataset([dict(id=77)], range(10))), negatives_per_image=2)
    assert alone == [probes[77]]
    assert thin_probes(many, negatives_per_image=2, seed=1) != probes
    larger = thin_probes(many, negatives_per_image=3)
    assert all(
        set(a.category_ids) < set(b.category_ids) for a, b in zip(probes, larger, strict=True)
    )
    assert thin_probes(many, negatives_per_image=99) == many


@pytest.mark.parametrize('count', [0, -1, 1.5, True])
def test_impossible_draw_is_refused(count):
    with pytest.raises(ValueError, match='negatives_per_image'):
        thin_probes([], negatives_per_image=count)
