"""The examples of docs/extending.md, as they stand there."""

import json
import re
from pathlib import Path

import open_clip
import pytest
import torch
from mmdet.models.losses import CIoULoss
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import DetDataSample
from mmengine import Config, init_default_scope
from mmengine.structures import InstanceData
from safetensors.torch import save_file

from mmdet_ovext.datasets.transforms import SinkPromptTransform

PAGE = Path(__file__).resolve().parents[2] / 'docs/extending.md'
CONFIG, *MODULES = re.findall(r'^```python\n(.*?)^```$', PAGE.read_text('utf-8'), re.M | re.S)
SHAPES = dict(img_shape=(96, 128), ori_shape=(96, 128), scale_factor=(1, 1))


@pytest.fixture(scope='module')
def examples():
    with pytest.MonkeyPatch.context() as patch:
        for registry in (MODELS, TASK_UTILS):  # other tests list what is registered
            patch.setattr(registry, '_module_dict', dict(registry.module_dict))
        names = {}
        for source in MODULES:
            exec(source, own := dict(__name__='examples'))
            names.update(own)
        yield names


@pytest.fixture
def build(examples, tiny_clip, cache_folder):
    def build(**changes):
        init_default_scope('mmdet')
        config = Config.fromstring(CONFIG, '.py')
        config.model.backbone.update(model_name=tiny_clip, cache_gb=0)
        config.model.neck.in_channels = [128, 256]
        config.merge_from_dict(dict(model=dict(changes, num_queries=20)))
        torch.manual_seed(0)
        model = MODELS.build(config.model)
        model.init_weights()
        return model

    return build


def run(model, mode):
    torch.manual_seed(0)
    sample = DetDataSample(metainfo=dict(SHAPES, text=('cat', 'dog')))
    sample.gt_instances = InstanceData(
        bboxes=torch.tensor([[10.0, 10, 70, 60], [60, 40, 120, 90], [20, 20, 80, 80]]),
        labels=torch.tensor([0, -1, 1]),
        weights=torch.tensor([1, 0.25, 1]),
    )
    data = dict(inputs=[torch.randint(256, (3, 96, 128)).byte()], data_samples=[sample])
    with torch.set_grad_enabled(mode == 'loss'):
        return model.train(mode == 'loss')(**model.data_preprocessor(data), mode=mode)


def test_the_config(build):
    model = build()
    head = model.bbox_head
    assert isinstance(head.loss_iou, CIoULoss) and (head.giou_weight, head.l1_weight) == (2, 2.5)
    assert len(head.assigner.match_costs) == 3
    run(model, 'loss')['loss_iou'].backward()
    assert head.reg_branches[2][-1].weight.grad.abs().sum() > 0


def test_each_subclass_takes_effect(build):
    def total(**changes):
        return sum(run(build(**changes), 'loss').values()).item()

    totals = [
        total(),
        total(roqis=dict(type='CosineSelector')),
        total(denoising=dict(type='UnweightedDenoising')),
        total(train_cfg=dict(assigner=dict(type='TwiceAssigner'))),
        total(bbox_head=dict(type='RegularizedHead')),
    ]
    assert len(set(totals)) == len(totals) and torch.tensor(totals).isfinite().all()
    coarse, fine = (run(build(type=kind), 'tensor') for kind in ('OVDQUO', 'FineProposals'))
    assert torch.equal(coarse.boxes, fine.boxes)
    assert coarse.embeddings.shape == fine.embeddings.shape
    assert not torch.allclose(coarse.embeddings, fine.embeddings, atol=1e-3)


def test_the_backbone(build, tmp_path):
    vision = dict(image_size=32, timm_model_name='test_convnext', timm_pool='', timm_proj='linear')
    text = dict(context_length=32, vocab_size=49408, width=16, heads=2, layers=1)
    config = dict(embed_dim=24, vision_cfg=vision, text_cfg=text)
    (tmp_path / 'open_clip_config.json').write_text(json.dumps(dict(model_cfg=config)))
    clip = open_clip.CLIP(**config).eval()
    save_file(clip.state_dict(), tmp_path / 'open_clip_model.safetensors')
    backbone = dict(_delete_=True, type='CLIPConvNeXt', model_name=f'local-dir:{tmp_path}')
    model = build(backbone=backbone, neck=dict(in_channels=[48, 64]))

    image = torch.randn(1, 3, 32, 32)  # one cell, so its region is CLIP's embedding of the image
    _, regions = model.backbone(image, [(32, 32)])
    found = regions.coarse(torch.tensor([[[0.0, 0, 1, 1]]]))[0]
    torch.testing.assert_close(found, clip.encode_image(image, normalize=True))
    assert sum(run(model, 'loss').values()).isfinite()
    assert set(run(model, 'predict')[0].pred_instances.label_names) == {'cat', 'dog'}


@pytest.mark.parametrize('per_class', [False, True])
def test_sinks_on_another_model(examples, per_class):
    class Detector(examples['WithSinks']):
        """Its two queries are a cat, and background that a sink would claim."""

        tokenizer, word_embeddings = None, torch.nn.Embedding(9, 4)

        def ground(self, image, names, words):
            own = [[0.9, 0.4] if name == 'cat' else [0.1, 0.3] for name in names]
            boxes = torch.tensor([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])
            return torch.tensor([*own, *[[0.05, 0.6]] * len(words)]).T, boxes

    def scores(num_sinks):
        sample = DetDataSample(metainfo=dict(SHAPES, text=('dog', 'cat'), per_class=per_class))
        sample = SinkPromptTransform(num_sinks)(dict(data_samples=sample))['data_samples']
        found = Detector().predict([None], [sample])[0].pred_instances
        return [
            (n, round(s, 1)) for n, s in zip(found.label_names, found.scores.tolist(), strict=True)
        ]

    assert scores(0) == [('cat', 0.9), ('cat', 0.4), ('dog', 0.3), ('dog', 0.1)]
    assert scores(3) == [('cat', 0.9), ('dog', 0.1)]
