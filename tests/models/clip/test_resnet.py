import pytest
import torch
from torch.testing import assert_close

from mmdet_ovext.models.clip import CLIPResNet

WHOLE = [(64, 96)] * 2


@pytest.fixture
def images():
    return torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def test_maps_equal_open_clips(backbone, oracle, images):
    visual = oracle.visual
    c3 = visual.layer2(visual.layer1(visual.stem(images)))
    maps, _ = backbone.train()(images, WHOLE)
    assert_close(maps, [c3, visual.layer3(c3)], atol=1e-4, rtol=1e-4)


def test_clip_is_hidden_from_checkpoints_and_optimisers_but_follows_conversions(backbone):
    assert list(backbone.state_dict()) == ['region_prompt', 'frozen_signature']
    assert [p.requires_grad for p in backbone.parameters()] == [False]
    assert backbone.text(['cat']).dtype == torch.float32
    backbone.double()
    assert backbone.net.conv1.weight.dtype == backbone.text(['cat']).dtype == torch.float64


def test_cached_maps_are_the_rounded_maps_and_are_computed_once(tiny_clip, cache_folder, images):
    cached = CLIPResNet(tiny_clip, cache_gb=1)
    boxes = torch.tensor([[[0.1, 0.2, 0.7, 0.9]]] * 2)
    exact, regions = cached.eval()(images, WHOLE)
    assert not cache_folder.exists()  # testing neither rounds nor stores

    first, rounded = cached.train()(images, WHOLE)
    assert_close(rounded.coarse(boxes), regions.coarse(boxes), atol=1e-3, rtol=0)
    assert_close(first, exact, atol=1e-3, rtol=1e-3)
    cached.net.stem = cached._cells = None  # would fail if they ran again
    with torch.autocast('cpu', dtype=torch.bfloat16):
        again, regions = cached(images.flip(0), WHOLE)
    assert torch.equal(regions.cells['v'].flip(0), rounded.cells['v'])
    assert_close(cached.maps(images), first, atol=0, rtol=0)
    assert_close([x.flip(0) for x in again], first, atol=0, rtol=0)


def test_other_weights_do_not_read_the_cache(tiny_clip, cache_folder, images):
    CLIPResNet(tiny_clip, cache_gb=1)(images, WHOLE)
    changed = CLIPResNet(tiny_clip, cache_gb=1)
    changed.net.conv1.weight.mul_(2)
    assert_close(changed(images, WHOLE)[0], changed.eval()(images, WHOLE)[0], atol=1e-3, rtol=1e-3)


def test_another_pool_does_not_read_the_cache(tiny_clip, cache_folder, images):
    CLIPResNet(tiny_clip, cache_gb=1)(images, WHOLE)
    changed = CLIPResNet(tiny_clip, cache_gb=1)
    changed.net.attnpool.v_proj.weight.neg_()
    cached, exact = (changed.train(mode)(images, WHOLE)[1].cells for mode in (True, False))
    assert_close(cached, exact, atol=1e-2, rtol=1e-2)


def test_a_damaged_full_or_unwritable_cache_changes_no_result(
    tiny_clip, cache_folder, images, monkeypatch
):
    small = CLIPResNet(tiny_clip, cache_gb=1e-9)
    expected, _ = small(images, WHOLE)
    small(images + 1, WHOLE)
    files = list(cache_folder.rglob('*.safetensors'))
    assert len(files) == 2  # the first batch filled it

    files[0].write_bytes(files[0].read_bytes()[:100])
    assert_close(small(images, WHOLE)[0], expected, atol=0, rtol=0)
    monkeypatch.setenv('OVEXT_CACHE', str(files[1]))  # a file, so no folder can be made in it
    assert_close(CLIPResNet(tiny_clip, cache_gb=1)(images, WHOLE)[0], expected, atol=0, rtol=0)


def test_an_architecture_without_weights_is_refused():
    with pytest.raises(ValueError, match="cannot load the CLIP model 'RN50'"):
        CLIPResNet('RN50')
