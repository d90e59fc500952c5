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


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv('OVEXT_CACHE', str(tmp_path / 'cache'))
    return tmp_path / 'cache'
