"""A closed-set detector's samples, rewritten as answers to the benchmark's prompts."""

import os.path as osp

import torch

from ..formats import ImageId, list_probes, require_negative_prompt, select_classes
from ..formats.labels import VOC_CORNER_SHIFT, label_categories, prompt_indices


class ClosedSetPrompts:
    """The prompts of each image of mmdet's ``CocoDataset``, ``LVISV1Dataset`` or ``VOCDataset``.

    A closed-set detector answers for all its classes at once. Its boxes of a class that is absent
    answer a negative prompt, and those of a class that LVIS leaves unverified are dropped.

    Args:
        annotations: The content of ``ann_file``.
        ann_file: Its path.
        dataset_meta: The metainfo of the dataset.
    """

    def __init__(self, annotations: dict, ann_file: str, dataset_meta: dict | None) -> None:
        if not dataset_meta or not dataset_meta.get('classes'):
            raise ValueError("a closed-set detector's labels need 'classes' in the dataset_meta")
        is_voc = 'dataset_type' in dataset_meta or 'photo_folder' in annotations  # from XML files
        self._shift = torch.tensor(VOC_CORNER_SHIFT if is_voc else 0)
        categories = label_categories(
            annotations, dataset_meta['classes'], ann_file, in_file_order=not is_voc
        )
        self._category_ids = [category['id'] if category else None for category in categories]
        names = [category['name'] for category in categories if category]
        probes = list_probes(select_classes(annotations, names, ann_file))
        require_negative_prompt((flag for probe in probes for flag in probe.positive), ann_file)
        self._probes = {probe.image_id: probe for probe in probes}
        self._image_ids: dict[str, ImageId] = {  # VOCDataset names an image after its file
            osp.splitext(image.get('file_name', ''))[0]: image['id']
            for image in (annotations['images'] if is_voc else ())
        }

    def rewrite(self, sample: dict) -> dict:
        """Return the sample as if it came from ``ProbingDataset``."""
        image_id = self._image_ids.get(sample['img_id'], sample['img_id'])
        probe = self._probes.get(image_id)  # an LVIS image may have none
        asked, positive = (probe.category_ids, probe.positive) if probe else ((), ())

        true = self._indices(sample.get('gt_instances', {}).get('labels', []), asked).tolist()
        if probe and any(index < 0 or not positive[index] for index in true):
            raise ValueError(
                'the dataset has a box of a class that the annotations do not have there; give '
                'the metric the same ann_file as the dataset'
            )
        found = sample['pred_instances']
        labels = self._indices(found['labels'], asked)
        boxes = torch.as_tensor(found['bboxes']).cpu() + self._shift
        found = dict(bboxes=boxes, scores=found['scores'], labels=labels)
        return dict(
            sample,
            img_id=image_id,
            prompt_cat_ids=asked,
            prompt_positive=positive,
            pred_instances={k: torch.as_tensor(v).cpu()[labels >= 0] for k, v in found.items()},
        )

    def _indices(self, labels: torch.Tensor | list, asked: tuple[int, ...]) -> torch.Tensor:
        array = torch.as_tensor(labels).cpu().numpy()
        return torch.from_numpy(prompt_indices(array, self._category_ids, asked))
