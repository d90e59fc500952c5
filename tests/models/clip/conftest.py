import open_clip
import pytest

from mmdet_ovext.models.clip import CLIPResNet


@pytest.fixture(scope='session')
def oracle(tiny_clip):
    """The tiny CLIP as open_clip builds it."""
    return open_clip.create_model(tiny_clip).eval().requires_grad_(False)


@pytest.fixture
def backbone(tiny_clip, cache_folder):
    return CLIPResNet(tiny_clip, templates='simple').eval()
