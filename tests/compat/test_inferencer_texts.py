import pytest
import skimage.data
from mmdet.apis import DetInferencer

from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.compat import inferencer_texts

pytestmark = pytest.mark.filterwarnings('ignore')  # of COCO's classes and palette
CAT = skimage.data.chelsea()[..., ::-1].copy()
NAMES = ['bus', 'chair', 'cat']


@pytest.fixture(scope='module')
def ask():
    spec = resolve_model('ov-dquo-mini')
    inferencer = DetInferencer(spec.config.filename, spec.weights, 'cpu', show_progress=False)
    return lambda images, texts: inferencer(images, texts=texts)['predictions']


def test_a_flat_list_is_asked_of_every_image(ask):
    [nested] = ask(CAT, [NAMES])
    assert nested['labels'][0] == 2
    assert ask([CAT, CAT], tuple(NAMES)) == [nested, nested]


def test_lists_that_could_mean_two_things_or_do_not_fit(ask):
    with pytest.raises(ValueError, match=r'3 names for 3 images: give \[names\] \* 3'):
        ask([CAT] * 3, NAMES)
    with pytest.raises(ValueError, match='2 lists for 3 images'):
        ask([CAT] * 3, [NAMES] * 2)


def test_it_is_applied_once():
    assert not inferencer_texts.repair()
