"""A test set that asks for classes that are in each image and for classes that are not."""

import os.path as osp
from collections import defaultdict
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from ..formats import list_probes, read_annotations, require_negative_prompt, select_classes


@DATASETS.register_module()
class ProbingDataset(BaseDetDataset):
    """COCO or LVIS annotations as one item per image, with one class per prompt.

    Besides mmdet's usual fields, an item has ``text`` (the class names to ask for), ``per_class``
    (true), and for each name its ``prompt_cat_ids`` and ``prompt_positive`` entry. Images without
    boxes are kept. :func:`~mmdet_ovext.formats.list_probes` gives the rule for the prompts.

    Args:
        negatives_per_image: Ask a seeded draw of this many absent classes per image, not all.
        seed: Seed of that draw.
        **kwargs: Options of mmdet's ``BaseDetDataset``. The classes are those of the file, unless
            ``metainfo=dict(classes=...)`` names some of them.
    """

    def __init__(
        self, *, negatives_per_image: int | None = None, seed: int = 0, **kwargs: Any
    ) -> None:
        self.negatives_per_image = negatives_per_image
        self.seed = seed
        kwargs.setdefault('data_prefix', {'img': ''})
        super().__init__(**kwargs)

    def full_init(self) -> None:
        """Load the items, and fail before inference if those chosen have no negative prompt."""
        if self._fully_initialized:
            return
        super().full_init()
        items = map(self.get_data_info, range(len(self)))
        flags = (flag for item in items for flag in item['prompt_positive'])
        require_negative_prompt(flags, self.ann_file)

    def load_data_list(self) -> list[dict]:
        """Return one item per image that has a prompt."""
        dataset = read_annotations(self.ann_file)
        if 'classes' in self._metainfo:
            classes = self._metainfo['classes']
            classes = [classes] if isinstance(classes, str) else classes
            dataset = select_classes(dataset, classes, self.ann_file)
        names = {category['id']: category['name'] for category in dataset['categories']}
        self._metainfo.update(classes=tuple(names.values()), ann_file=self.ann_file)

        labels = {category_id: label for label, category_id in enumerate(names)}
        instances = defaultdict(list)  # only for drawing: the metric reads the file itself
        for box in dataset['annotations']:
            x, y, width, height = box['bbox']
            instances[box['image_id']].append(
                {
                    'bbox': [x, y, x + width, y + height],
                    'bbox_label': labels[box['category_id']],
                    'ignore_flag': box['iscrowd'],
                }
            )

        images = {image['id']: image for image in dataset['images']}
        probes = list_probes(dataset, negatives_per_image=self.negatives_per_image, seed=self.seed)
        return [
            {
                'img_id': probe.image_id,
                'img_path': osp.join(self.data_prefix['img'], images[probe.image_id]['file_name']),
                'height': images[probe.image_id]['height'],
                'width': images[probe.image_id]['width'],
                'instances': instances[probe.image_id],
                'text': tuple(names[category_id] for category_id in probe.category_ids),
                'per_class': True,
                'prompt_cat_ids': probe.category_ids,
                'prompt_positive': probe.positive,
            }
            for probe in probes
        ]
