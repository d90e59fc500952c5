"""Annotated photos, split into base classes, which train, and novel ones, which do not."""

import os.path as osp
import reprlib
from collections import defaultdict
from typing import Any

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from ..formats import (
    find_photos,
    read_annotations,
    read_pseudo_labels,
    select_classes,
    split_classes,
)
from ..prompts import category_names
from .transforms.unknown_boxes import unknown_label


@DATASETS.register_module()
class BaseNovelDataset(CocoDataset):
    """Gives base boxes and names in training, and those of all classes in ``test_mode``.

    The annotation file may hold novel boxes: training never sees them, or their names, or a photo
    that has no other box. Each item has the class names, in label order, as ``text``.
    ``ann_file`` is anything that ``read_annotations`` takes; of its subsets, training uses
    ``train`` and testing ``val``.

    Args:
        novel_classes: Names from the file that are held out.
        novel_where: Also hold out the categories that have these fields: ``dict(frequency='r')``
            for LVIS's rare classes, ``dict(split='novel')`` in the files of ``ovext split``.
        base_classes: The names to train on; by default all the others.
        pseudo_file: Unknown boxes in OV-DQUO's format, relative to ``data_root``.
        filter_cfg: ``filter_empty_gt`` leaves out images with no box, in ``test_mode`` too.
        **kwargs: ``CocoDataset``'s.
    """

    METAINFO: dict = {}

    def __init__(
        self,
        *,
        novel_classes: tuple[str, ...] = (),
        novel_where: dict | None = None,
        base_classes: tuple[str, ...] | None = None,
        pseudo_file: str | None = None,
        **kwargs: Any,
    ) -> None:
        if 'classes' in (kwargs.get('metainfo') or {}):
            raise ValueError('BaseNovelDataset takes base_classes and novel_classes, not classes')
        self.novel_classes = category_names(novel_classes) if novel_classes else ()
        self.novel_where = novel_where
        self.base_classes = None if base_classes is None else category_names(base_classes)
        self.pseudo_file = pseudo_file
        kwargs.setdefault('data_prefix', {'img': ''})
        super().__init__(**{**kwargs, 'return_classes': True})

    def load_data_list(self) -> list[dict]:
        folder = self._metainfo['img_folder'] = self.data_prefix['img']
        whole = read_annotations(
            self.ann_file, subset='val' if self.test_mode else 'train', images=folder
        )
        dataset, occupied = self._split(whole), {box['image_id'] for box in whole['annotations']}
        self.cat_ids = [category['id'] for category in dataset['categories']]
        self.cat2label = {cat_id: label for label, cat_id in enumerate(self.cat_ids)}
        boxes = defaultdict(list)
        for box in dataset['annotations']:
            boxes[box['image_id']].append(box)
        items = {
            image['id']: self.parse_data_info(
                dict(raw_img_info=dict(image, img_id=image['id']), raw_ann_info=boxes[image['id']])
            )
            for image in dataset['images']
        }
        for image_id, photo in find_photos(dataset, folder, self.ann_file).items():
            items[image_id]['img_path'] = photo
        if self.pseudo_file:
            path = osp.join(self.data_root or '', self.pseudo_file)
            for image_id, box, weight in read_pseudo_labels(path, items, self.ann_file):
                items[image_id]['instances'].append(
                    dict(bbox=box, bbox_label=unknown_label(weight), ignore_flag=0)
                )
        for item in items.values():
            del item['text']  # items are pickled one by one: on LVIS, a gigabyte of names a rank
        # A photo whose objects are all held out would teach that they are background.
        return [
            x for i, x in items.items() if self.test_mode or x['instances'] or i not in occupied
        ]

    def get_data_info(self, idx: int) -> dict:
        item = super().get_data_info(idx)
        return dict(item, text=self._metainfo['classes'])

    def _split(self, dataset: dict) -> dict:
        """Keep the classes of this mode, ordered by id, and name them in the metainfo."""
        base, novel = self.base_classes, self.novel_classes
        if not self.test_mode and base is not None and set(base).isdisjoint(novel):
            novel = ()  # a training file need not know them
        base, novel = split_classes(
            dataset,
            self.ann_file,
            base_classes=base,
            novel_classes=novel,
            novel_where=self.novel_where,
        )
        if not self.test_mode:
            novel = ()
        ordered = sorted(dataset['categories'], key=lambda category: category['id'])
        used = {*base, *novel}
        classes = tuple(category['name'] for category in ordered if category['name'] in used)
        if not classes:
            raise ValueError(f'{self.ann_file}: no base class is left to train on')
        self._metainfo.update(
            classes=classes, base_classes=base, novel_classes=novel, ann_file=self.ann_file
        )
        return select_classes(dataset, classes, self.ann_file)

    @property
    def metainfo(self) -> dict:
        """A shallow copy: mmdet asks once per image, and copying 1,203 names deeply is slow."""
        return dict(self._metainfo)

    def filter_data(self) -> list[dict]:
        cfg = self.filter_cfg or {}
        kept = [
            item
            for item in self.data_list
            if (item['instances'] or not cfg.get('filter_empty_gt'))
            and min(item['height'], item['width']) >= cfg.get('min_size', 0)
        ]
        boxed = sum(bool(item['instances']) for item in kept)
        if not (kept if self.test_mode else boxed):
            classes = reprlib.repr(self.metainfo['classes'])
            raise ValueError(f'{self.ann_file}: no image has a box of {classes}')
        left_out = len(self.data_list) - len(kept)
        if left_out or not self.test_mode:
            print_log(
                f'{self.ann_file}: {len(kept)} images, {boxed} with boxes and {len(kept) - boxed} '
                f'of background only; filter_cfg leaves out {left_out} more',
                logger='current',
            )
        return kept

    def get_cat_ids(self, idx: int) -> list[int]:
        """Return the labels in an image, without unknown boxes, for class-balanced sampling."""
        return [label for label in super().get_cat_ids(idx) if label >= 0]
