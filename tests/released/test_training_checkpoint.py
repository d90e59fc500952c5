"""``epoch_1.pth`` was written by release 0.3.0, from ``config.py`` and ``write_inputs``.

``rest_of_run.json`` holds the losses and rates of the two epochs that followed, and the start of
the final averaged weights.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner
from mmengine.runner.checkpoint import CheckpointLoader
from PIL import Image
from safetensors.torch import save_file

FILES = Path(__file__).with_name('training_checkpoint')


def write_inputs(folder):
    """Write four photos and a CLIP. NumPy's legacy generator gives the same on every stack."""
    import open_clip

    rng = np.random.RandomState(0)
    config = dict(
        embed_dim=8,
        vision_cfg=dict(image_size=32, layers=[1, 1, 1, 1], width=4, patch_size=None),
        text_cfg=dict(context_length=16, vocab_size=49408, width=8, heads=2, layers=1),
    )
    state = open_clip.CLIP(**config).state_dict()
    for key, value in sorted(state.items()):
        if value.ndim:
            is_scale = value.ndim == 1 and key.endswith(('weight', 'running_var'))
            noise = rng.uniform(-1, 1, value.shape) / value[0].numel() ** 0.5
            value.copy_(torch.tensor(1 + noise / 4 if is_scale else noise))
    (folder / 'clip').mkdir()
    (folder / 'clip/open_clip_config.json').write_text(json.dumps(dict(model_cfg=config)))
    save_file(state, folder / 'clip/open_clip_model.safetensors')
    for i in range(4):
        Image.fromarray(rng.randint(0, 256, (64, 64, 3), np.uint8)).save(folder / f'{i}.png')
    dataset = dict(
        images=[dict(id=i, file_name=f'{i}.png', width=64, height=64) for i in range(4)],
        annotations=[dict(image_id=i, category_id=i % 2, bbox=[i, 8, 40, 40]) for i in range(4)],
        categories=[dict(id=0, name='crate'), dict(id=1, name='pallet')],
    )
    (folder / 'boxes.json').write_text(json.dumps(dataset))


def test_it_resumes_into_the_run_that_it_was_part_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Config, 'pretty_text', '')  # formatting it takes longer than the training
    write_inputs(tmp_path)
    shutil.copy(FILES / 'epoch_1.pth', tmp_path)
    (tmp_path / 'last_checkpoint').write_text('/elsewhere/epoch_1.pth')
    config = Config.fromfile(FILES / 'config.py')
    config.update(work_dir='.', resume=True, experiment_name='released', log_level='ERROR')
    runner = Runner.from_cfg(config)
    runner.train()

    expected = json.loads((FILES / 'rest_of_run.json').read_text())
    for name in ('lr', 'loss'):
        logged = runner.message_hub.get_scalar(f'train/{name}').data[0]
        assert logged[-4:].tolist() == pytest.approx(expected[name], rel=1e-3)
    last = CheckpointLoader.load_checkpoint('epoch_3.pth')
    prompt = last['state_dict']['backbone.region_prompt']
    assert prompt[0, :8].tolist() == pytest.approx(expected['prompt'], abs=1e-3)
    assert last['meta']['trained_classes'] == ['crate', 'pallet']
