"""Try the paper's two other kinds of sink on gdino-mini: learned ones, and vision sinks.

It writes a results file for each, which ``ovext benchmark --results`` scores. Sinks are learned
on ``train.json`` under ``OVEXT_VOC``, and asked on ``val.json``.
"""

import argparse
import copy
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from mmdet.registry import DATASETS
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from mmengine.runner import set_random_seed
from torch import Tensor, nn
from torchvision.ops import box_convert
from tqdm import tqdm, trange

from mmdet_ovext.apis import OVInferencer, read_image
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.models.grounding import BlockBert, frozen_bert, grounding_dino
from mmdet_ovext.models.grounding.fusion import fuse
from mmdet_ovext.models.grounding.sinks import Sinks
from mmdet_ovext.storage import write_json

MODEL = 'gdino-mini'
NUM_SINKS = 24


def learn_sink(detector: Any, dataset: Any, steps: int, batch_size: int = 8) -> Tensor:
    """Textual inversion (appendix A.4): train the sinks' one word vector, from the mean.

    The loss is the detector's own. Prompts hold one class, which is absent from half the photos.
    """
    model = copy.deepcopy(detector).requires_grad_(False).train()
    bert = model.language_model
    sinks = Sinks(NUM_SINKS, 'mean', 'pair', 0)
    word = nn.Parameter(bert.sink_vectors(sinks).clone())
    bert.sink_vectors = lambda _: word
    bert.encode_blocks = lambda blocks: BlockBert.encode_blocks(bert, blocks)  # with gradients
    optimizer = torch.optim.Adam([word], lr=3e-3)
    for _ in trange(steps, desc='learning', disable=None):
        items = [dataset[index] for index in np.random.randint(len(dataset), size=batch_size)]
        for index, item in enumerate(items):
            ask_one(item['data_samples'], present=index % 2 == 0)
        with mock.patch.object(frozen_bert, 'NO_SINKS', sinks):
            losses = model(**model.data_preprocessor(pseudo_collate(items), True), mode='loss')
        optimizer.zero_grad()
        model.parse_losses(losses)[0].backward()
        optimizer.step()
    return word.detach()


def ask_one(sample: DetDataSample, *, present: bool) -> None:
    """Cut a sample down to one class, present or absent."""
    labels = sample.gt_instances.labels
    label = np.random.choice([i for i in range(len(sample.text)) if (i in labels) == present])
    sample.gt_instances = sample.gt_instances[labels == label]
    sample.gt_instances.labels = torch.zeros_like(sample.gt_instances.labels)
    sample.set_metainfo(dict(text=(sample.text[label],)))


def fuse_with_vision_sinks(
    block: Any, vision: Tensor, text: Tensor, log_copies: Tensor, padding: None
) -> tuple[Tensor, Tensor]:
    """Section 4: extra vision tokens in every fusion step, here copies of the mean token."""
    sinks = vision.mean(1, keepdim=True).expand(-1, NUM_SINKS, -1)
    vision, text = fuse(block, torch.cat([vision, sinks], dim=1), text, log_copies)
    return vision[:, :-NUM_SINKS], text


def as_results(sample: DetDataSample, image_id: int, category_ids: Sequence[int]) -> list[dict]:
    found = sample.pred_instances
    boxes = box_convert(found.bboxes, 'xyxy', 'xywh').tolist()
    return [
        dict(image_id=image_id, category_id=category_ids[label], bbox=box, score=score)
        for label, box, score in zip(found.labels, boxes, found.scores.tolist(), strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, help='the folder for the results files')
    parser.add_argument('--steps', type=int, default=100, help='default: %(default)s')
    args = parser.parse_args()
    init_default_scope('mmdet')
    set_random_seed(0)

    config, inferencer = resolve_model(MODEL).config, OVInferencer(MODEL)
    train = config.train_dataloader.dataset
    train.pipeline[-2].update(absent_prob=1, rename_prob=0)  # SamplePresentPrompt
    word = learn_sink(inferencer.model, DATASETS.build(train), args.steps)

    model: Any = inferencer.model
    default = inferencer.settings['sinks']
    results: dict[str, list] = defaultdict(list)
    dataset = DATASETS.build(config.test_dataloader.dataset)
    for item in map(dataset.get_data_info, tqdm(range(len(dataset)), disable=None)):
        with inferencer.running():
            image, sample = inferencer.prepare(read_image(item['img_path']), item['text'], True)
            maps = model.extract_feat(image[None])
            with mock.patch.object(model, 'extract_feat', return_value=maps):
                with mock.patch.object(grounding_dino, 'fuse', fuse_with_vision_sinks):
                    vision, both = model.compare_sinks(image, sample, [None, default])
                with mock.patch.object(model.language_model, 'sink_vectors', return_value=word):
                    [learned] = model.compare_sinks(image, sample, [dict(default, init='mean')])
        for name, answer in dict(vision=vision, both=both, learned=learned).items():
            results[name] += as_results(answer, item['img_id'], item['prompt_cat_ids'])
    for name, rows in results.items():
        write_json(args.out / f'{name}.json', rows)


if __name__ == '__main__':
    main()
