"""A toy detector that sees absent colours unless it has sinks, and drawn photos for it."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModel
from mmengine.structures import InstanceData
from PIL import Image

COLORS = ('red', 'green', 'blue')
NUM_PHOTOS = 24


@MODELS.register_module(force=True)
class Hallucinator(BaseModel):
    """Answers every name with the one patch of a photo.

    The right colour scores the patch's brightness. A wrong one scores the first weight, or with
    ``'mean'`` sinks that weight over their number.
    """

    def __init__(self, data_preprocessor, log=None):
        super().__init__(data_preprocessor)
        self.scores, self.log = torch.nn.Linear(1, 3, bias=False), log

    def forward(self, inputs, data_samples, mode):
        return self.compare_sinks(inputs[0], data_samples[0], [data_samples[0].get('sinks')])

    def compare_sinks(self, rgb, sample, variants):
        if self.log:
            with open(self.log, 'a') as file:
                file.write(f'{rgb.max():.0f}\n')
        channel, y, x = torch.where(rgb > 0)
        box = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])
        box = box / torch.tensor(sample.scale_factor * 2)
        right = torch.tensor([name == COLORS[channel[0]] for name in sample.text])
        results = [sample.new() for _ in variants]
        for result, sinks in zip(results, variants, strict=True):
            damping = sinks['num_sinks'] if sinks and sinks['init'] == 'mean' else 1
            result.set_metainfo(dict(answered_per_class=True, answered_with_sinks=True))
            result.pred_instances = InstanceData(
                bboxes=box.expand(len(right), 4),
                scores=torch.where(right, rgb.max() / 255, self.scores.weight[0, 0] / damping),
                labels=torch.arange(len(right)),
                label_names=list(sample.text),
            )
        return results


@pytest.fixture
def toy(color_model):
    """Write a Hallucinator's config. Its false boxes score 0.6."""

    def write(false_score=0.6, **options):
        return color_model((false_score, 0, 0), **{'model.type': 'Hallucinator'}, **options)

    return write


@pytest.fixture
def data(tmp_path):
    """Photo i has a patch of colour i % 3 and brightness 5 + 10 i: from 15 on, that is over 0.6."""
    (photos := tmp_path / 'photos').mkdir()
    images, boxes = [], []
    for i in range(NUM_PHOTOS):
        rgb = np.zeros((10, 100, 3), np.uint8)
        rgb[2:8, i : i + 20, i % 3] = 5 + 10 * i
        Image.fromarray(rgb).save(photos / f'{i}.png')
        images.append(dict(id=i, file_name=f'{i}.png', width=100, height=10))
        boxes.append(dict(image_id=i, category_id=i % 3 + 1, bbox=[i, 2, 20, 6]))
    categories = [dict(id=index + 1, name=name) for index, name in enumerate(COLORS)]
    dataset = dict(images=images, annotations=boxes, categories=categories)
    (ann := tmp_path / 'ann.json').write_text(json.dumps(dataset))
    options = ['--ann', ann, '--images', photos]
    return SimpleNamespace(ann=ann, photos=photos, dataset=dataset, options=options)
