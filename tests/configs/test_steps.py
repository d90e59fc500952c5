"""Each config on CLIP trains and tests, shrunken, and asks for no novel name in training."""

import pytest
from mmdet.registry import MODELS

from mmdet_ovext.models.clip.text import TextEncoder
from mmdet_ovext.storage import write_json

PATTERN = '(ov_dquo|f_vlm)/'


@pytest.fixture
def shrink(tmp_path_factory, monkeypatch):
    """Give a config tiny seeded towers, one layer of each kind and few queries."""
    root = tmp_path_factory.getbasetemp() / 'tiny towers'
    monkeypatch.setenv('OVEXT_CACHE', str(root))

    def shrink(cfg):
        model, backbone = cfg.model, cfg.model.backbone
        if backbone.type == 'CLIPViT':
            vision = dict(image_size=32, layers=3, width=16, head_width=8, patch_size=16)
            backbone.out_indices, channels = (0, 1, 2), [16] * 3
        else:
            vision = dict(image_size=64, layers=[1] * 4, width=8, patch_size=None)
            channels = [32 * 2**index for index in backbone.out_indices]
        text = dict(context_length=32, vocab_size=49408, width=8, heads=1, layers=1)
        clip = dict(model_cfg=dict(embed_dim=8, vision_cfg=vision, text_cfg=text))
        write_json(root / backbone.type / 'open_clip_config.json', clip)
        backbone.update(model_name=f'local-dir:{root / backbone.type}', pretrained='random')
        if 'neck' in model:
            model.neck.in_channels = channels
        if model.type == 'FVLM':
            model.roi_head.bbox_head.embed_dims = 8
            model.train_cfg.rcnn.sampler.num = model.test_cfg.rpn.max_per_img = 8
        if model.type == 'OVDQUO':
            model.num_queries = model.encoder.num_layers = model.decoder.num_layers = 2
        return cfg

    return shrink


@pytest.fixture
def asked(monkeypatch):
    """The names of each call to the text encoder, whether it has them ready or not."""
    calls = []

    def spy_on(method):
        def spy(self, names, *args):
            calls.append(list(names))
            return method(self, names, *args)

        monkeypatch.setattr(TextEncoder, method.__name__, spy)

    spy_on(TextEncoder.forward)
    spy_on(TextEncoder.vocabulary)
    return calls


def test_novel_names_appear_in_testing_only(name, read, drawn, shrink, make_runner, asked):
    cfg = shrink(read(name, drawn.folders))
    novel = drawn.novel[cfg.test_dataloader.dataset.data_root]
    runner = make_runner(cfg, 96)
    if cfg.train_dataloader:
        runner.train()
        [names] = asked
        base = set(runner.train_dataloader.dataset.metainfo['classes'])
        assert novel.isdisjoint(names) and set(names) - base <= {'object', 'background'}
        if 'lvis' in name:
            assert (len(base), len(names)) == (120, 100 + 1)
        if cfg.model.type == 'OVDQUO':
            losses = runner.message_hub.log_scalars
            assert any('dn_' in key for key in losses) == bool(cfg.model.denoising)

    assert runner.test()
    assert novel <= {word for names in asked for word in names}
    if cfg.model.type == 'OVDQUO':
        factor = 8 if 'lvis' in name else 3
        boost = dict.fromkeys(novel, factor) if 'novel-boost' in name else None
        assert runner.model.test_cfg.get('class_boost') == boost


def test_the_documented_options_of_tables_4_and_5(read, drawn, shrink):
    cfg = shrink(read('ov_dquo/ablations/wildcard-denoising_clip-r50x4_ov-coco.py', drawn.folders))
    cfg.merge_from_dict(
        {
            'model.wildcard': 'salient_object',  # --cfg-options would drop a space
            'model.bbox_head.weight_power': 2,
            'model.bbox_head.denoising_weight': 3,
        }
    )
    model = MODELS.build(cfg.model)
    text = model.backbone.text
    assert text([model.wildcard]).equal(text(['Salient Object']))
    assert (model.bbox_head.weight_power, model.bbox_head.denoising_weight) == (2, 3)
