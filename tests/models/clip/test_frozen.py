from pathlib import Path

import open_clip
import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from mmdet_ovext.checkpoints import load_weights
from mmdet_ovext.checkpoints.building import random_fill
from mmdet_ovext.models.clip import CLIPResNet, CLIPViT, frozen
from mmdet_ovext.models.clip.frozen import load_clip


def test_random_weights_repeat_and_leave_the_global_generator_alone(tiny_clip, oracle):
    before = torch.get_rng_state()
    first, _ = load_clip(tiny_clip, 'random')
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert_close(load_clip(tiny_clip, 'random')[0].state_dict(), first.state_dict())
    assert not torch.equal(first.visual.conv1.weight, oracle.visual.conv1.weight)


def test_random_weights_are_drawn_inside_a_model_whose_own_are_not(tiny_clip):
    expected = load_clip(tiny_clip, 'random')[0].state_dict()
    with random_fill(up_to=0):
        assert_close(load_clip(tiny_clip, 'random')[0].state_dict(), expected)


def test_a_file_replaces_a_folders_weights_and_must_fit(tiny_clip, oracle, tmp_path):
    state = {key: value + 1 for key, value in oracle.state_dict().items()}
    torch.save(state, tmp_path / 'clip.pt')
    clip, _ = load_clip(tiny_clip, str(tmp_path / 'clip.pt'))
    assert_close(clip.text_projection, oracle.text_projection + 1)

    del state['ln_final.bias']
    torch.save(state, tmp_path / 'clip.pt')
    with pytest.raises(ValueError, match=r'clip.pt does not fit CLIP: 1 key missing \(ln_final'):
        load_clip(tiny_clip, str(tmp_path / 'clip.pt'))


def test_bad_sources_are_named(tiny_clip, code_pickle):
    with pytest.raises(FileNotFoundError, match='clipself.pt: no such checkpoint'):
        load_clip('EVA02-B-16', 'pretrained/clipself.pt')
    with pytest.raises(ValueError, match="no architecture 'EVA02-CLIP-B-16'"):
        load_clip('EVA02-CLIP-B-16', 'random')
    with pytest.raises(ValueError, match='could run code'):
        load_clip(tiny_clip, str(code_pickle))


def test_pinned_weights_load_with_their_own_clip_only(tiny_clip, oracle, tmp_path):
    path = tmp_path / 'weights.safetensors'
    trained = CLIPResNet(tiny_clip, pin_clip=True)
    trained.region_prompt += 1
    save_file(trained.state_dict(), path)

    torch.save(oracle.state_dict(), tmp_path / 'clip.pt')  # the same CLIP from elsewhere
    same = CLIPResNet(tiny_clip, pretrained=str(tmp_path / 'clip.pt'), pin_clip=True)
    load_weights(same, path)
    assert_close(same.region_prompt, trained.region_prompt)
    with pytest.raises(ValueError, match='belong to another CLIP'):
        load_weights(CLIPResNet(tiny_clip, pretrained='random', pin_clip=True), path)
    with pytest.raises(ValueError, match=r'unexpected \(pinned_clip'):
        load_weights(CLIPResNet(tiny_clip), path)


def test_a_vits_pin_covers_its_last_block(tiny_vit):
    def build(last_block):
        options = dict(image_size=32, out_indices=(2,), pin_clip=True)
        return CLIPViT(tiny_vit, last_block=last_block, **options)

    trained = build('qq').state_dict()
    assert_close(build('qq').state_dict(), trained)
    with pytest.raises(ValueError, match='another CLIP.*last_block'):
        build('value').load_state_dict(trained)


def test_a_tag_brings_the_activation_that_it_was_trained_with(tiny_clip, monkeypatch):
    """open_clip's ``RN50`` with the tag ``openai`` is such a pair."""
    file = f'{tiny_clip.removeprefix("local-dir:")}/open_clip_model.safetensors'
    tags = dict(quick=dict(file=file, quick_gelu=True))
    config = open_clip.get_model_config(tiny_clip)
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, 'tiny', config)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, 'tiny', tags)
    activation = load_clip('tiny', 'quick')[0].transformer.resblocks[0].mlp.gelu
    assert activation(torch.tensor(-2.0)).item() == pytest.approx(-0.06434, abs=1e-5)  # not -0.0455


def test_a_downloaded_hub_model_equals_open_clips(tiny_clip, oracle, monkeypatch):
    folder = Path(tiny_clip.removeprefix('local-dir:'))
    monkeypatch.setattr(frozen, 'downloaded_folder', lambda *_: folder)
    clip, _ = load_clip('hf-hub:some/clip')
    assert_close(clip.state_dict(), oracle.state_dict(), atol=0, rtol=0)
    assert torch.equal(clip.attn_mask, oracle.attn_mask)


def test_weights_load_with_their_own_clip_only_by_default(tiny_clip, oracle, tmp_path):
    path, state = tmp_path / 'weights.safetensors', CLIPResNet(tiny_clip).state_dict()
    save_file({**state, 'region_prompt': state['region_prompt'] + 1}, path)
    torch.save({k: x.half() for k, x in oracle.state_dict().items()}, tmp_path / 'half.pt')
    load_weights(same := CLIPResNet(tiny_clip, pretrained=str(tmp_path / 'half.pt')), path)
    assert_close(same.region_prompt, state['region_prompt'] + 1)
    other = CLIPResNet(tiny_clip, pretrained='random')
    with pytest.raises(ValueError, match='belong to another CLIP'):
        load_weights(other, path)
    other.load_state_dict(dict(region_prompt=state['region_prompt']))  # these name no CLIP
    assert_close(other.region_prompt, state['region_prompt'])
