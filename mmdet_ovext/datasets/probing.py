"""A test set that asks for classes that are in each image and for classes that are not."""

import os.path as osp
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from ..formats import ProbeSource, find_photos, read_probe_set, require_negative_prompt

#: What detectors, metrics and hooks read of an item.
SAMPLE_KEYS = ('img_id', 'img_path', 'text', 'per_class', 'prompt_cat_ids', 'prompt_positive')


@DATASETS.register_module()
class ProbingDataset(BaseDetDataset):
    """Annotations or POPE's questions as one item per image, with one class per prompt.

    Besides mmdet's usual fields, an item has ``text`` (the class names to ask for), ``per_class``
    (true), and for each name its ``prompt_cat_ids`` and ``prompt_positive`` entry. They reach
    the sample whatever the pipeline's ``meta_keys``. Images without boxes are kept.
    :func:`~mmdet_ovext.formats.list_probes` gives the rule for the prompts.

    Args:
        pope: POPE's question files, or the folder of its three COCO files, under ``data_root``.
            Their questions become the prompts, and ``ann_file`` gives the boxes.
        available_only: Leave out the images whose photo is missing, and log how many those are.
        negatives_per_image: Ask a seeded draw of this many absent classes per image, not all.
        seed: Seed of that draw.
        **kwargs: Options of mmdet's ``BaseDetDataset``. The classes are those of the file, unless
            ``metainfo=dict(classes=...)`` names some of them. ``ann_file`` is anything that
            ``read_annotations`` takes; of a data set with subsets, ``val`` is used.
    """

    def __init__(
        self,
        *,
        pope: str | Sequence[str] = (),
        available_only: bool = False,
        negatives_per_image: int | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        self.pope = [pope] if isinstance(pope, str) else pope
        self.available_only = available_only
        self.negatives_per_image = negatives_per_image
        self.seed = seed
        kwargs.setdefault('data_prefix', {'img': ''})
        if kwargs.get('caption_prompt'):
            raise ValueError('ProbingDataset asks for the class names alone: remove caption_prompt')
        super().__init__(**kwargs)

    def prepare_data(self, idx: int) -> Any:
        """Run the pipeline, then add the fields that it did not pack."""
        item = self.get_data_info(idx)
        fields = {key: item[key] for key in SAMPLE_KEYS}
        packed = self.pipeline(item)
        samples = (packed or {}).get('data_samples', [])
        for sample in samples if isinstance(samples, list) else [samples]:  # TestTimeAug: a list
            sample.set_metainfo({key: fields[key] for key in fields if key not in sample})
        return packed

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
        source = ProbeSource(
            self.ann_file,
            images=self.data_prefix.get('img'),  # the config of a VOCDataset has none
            pope=[osp.join(self.data_root or '', path) for path in self.pope],
            classes=self._metainfo.get('classes'),
            available_only=self.available_only,
            negatives_per_image=self.negatives_per_image,
            seed=self.seed,
        )
        data = read_probe_set(source)
        for note in data.notes:
            print_log(note, logger='current')
        self._metainfo.update(
            classes=tuple(data.names.values()),
            ann_file=self.ann_file,
            img_folder=source.images,
            prompt_splits=data.splits,
        )

        labels = {category_id: label for label, category_id in enumerate(data.names)}
        instances = defaultdict(list)  # only for drawing: the metric reads the file itself
        for box in data.dataset['annotations']:
            if box['category_id'] in labels:
                x, y, width, height = box['bbox']
                instances[box['image_id']].append(
                    {
                        'bbox': [x, y, x + width, y + height],
                        'bbox_label': labels[box['category_id']],
                        'ignore_flag': box['iscrowd'],
                    }
                )

        photos = find_photos(data.dataset, source.images, self.ann_file)
        return [
            {
                'img_id': probe.image_id,
                'img_path': photos[probe.image_id],
                'height': image['height'],
                'width': image['width'],
                'instances': instances[probe.image_id],
                'text': data.text(probe),
                'per_class': True,
                'prompt_cat_ids': probe.category_ids,
                'prompt_positive': probe.positive,
            }
            for probe in data.probes
            for image in [data.images[probe.image_id]]
        ]
