import json

import pytest
import torch
from safetensors.torch import save_file


@pytest.fixture(scope='session')
def tiny_clip(tmp_path_factory):
    """The name of a seeded random CLIP ResNet on disk: C3, C4, C5 have 64, 128, 256 channels."""
    import open_clip

    config = dict(
        embed_dim=24,
        vision_cfg=dict(image_size=96, layers=[1, 1, 1, 1], width=8, patch_size=None),
        text_cfg=dict(context_length=32, vocab_size=49408, width=16, heads=2, layers=2),
    )
    torch.manual_seed(0)
    clip = open_clip.CLIP(**config)
    for module in clip.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d):  # fresh ones do nothing, or zero their block
            for tensor in (module.weight, module.running_var):
                tensor.data.uniform_(0.7, 1.3)
            for tensor in (module.bias, module.running_mean):
                tensor.data.normal_(0, 0.1)
    folder = tmp_path_factory.mktemp('clip')
    (folder / 'open_clip_config.json').write_text(json.dumps(dict(model_cfg=config)))
    save_file(clip.state_dict(), folder / 'open_clip_model.safetensors')
    return f'local-dir:{folder}'


@pytest.fixture(scope='session')
def tiny_vit(tmp_path_factory):
    """The name of a seeded random ViT like OpenAI's: 3 blocks of width 16, patches of 8."""
    vision = dict(image_size=32, patch_size=8, layers=3, width=16, head_width=8)
    return _save_vit(tmp_path_factory.mktemp('vit'), vision_cfg=vision, quick_gelu=True)


@pytest.fixture(scope='session')
def tiny_eva(tmp_path_factory):
    """The name of an EVA02-CLIP of the same size. Only this process knows its architecture."""
    import timm

    @timm.models.register_model
    def eva02_for_tests(pretrained=False, **options):
        sizes = dict(img_size=32, patch_size=8, depth=3, embed_dim=16, num_heads=2)
        return timm.models.eva.eva02_base_patch16_clip_224(**sizes, **options)

    vision = dict(
        image_size=32, timm_model_name='eva02_for_tests', timm_pool='token', timm_proj=None
    )
    return _save_vit(tmp_path_factory.mktemp('eva'), vision_cfg=vision, custom_text=True)


def _save_vit(folder, **config):
    import open_clip

    text = dict(context_length=32, vocab_size=49408, width=16, heads=2, layers=2)
    config = dict(config, embed_dim=24, text_cfg=text)
    (folder / 'open_clip_config.json').write_text(json.dumps(dict(model_cfg=config)))
    torch.manual_seed(0)
    clip = open_clip.create_model(f'local-dir:{folder}')
    for parameter in clip.visual.parameters():  # fresh biases are 0, and attention is uniform
        parameter.data += 0.2 * torch.randn_like(parameter)
    save_file(clip.state_dict(), folder / 'open_clip_model.safetensors')
    return f'local-dir:{folder}'


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv('OVEXT_CACHE', str(tmp_path / 'cache'))
    return tmp_path / 'cache'
