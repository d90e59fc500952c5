"""COCO or LVIS box AP, split into the classes seen in training and those that were not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.logging import print_log
from terminaltables import AsciiTable

from ..formats import Answer, select_classes
from .answer_metric import AnswerMetric
from .average_precision import Ranking, mean_ap
from .formatting import format_ap


@METRICS.register_module()
class BaseNovelMetric(AnswerMetric):
    """Base and novel box AP, under the keys of mmdet's ``OVCocoMetric``.

    The dataset's metainfo gives ``classes``, in the order of the labels, ``base_classes`` and
    ``novel_classes``. Unlike ``OVCocoMetric``, this finds each label's category by name and not by
    its place in the file, scores only the images that were tested, returns its keys when there are
    no detections too, and does not round. A group of classes with no object gets -1.

    An LVIS file is scored by LVIS's rules, and adds the AP of its rare, common and frequent
    classes as ``bbox_APr``, ``bbox_APc`` and ``bbox_APf``.

    Args:
        ann_file: Annotations in any format that is read, by default the dataset's.
        outfile: Where to write the boxes that were scored, as a COCO results list.
        **kwargs: Options of mmengine's ``BaseMetric``.
    """

    default_prefix = 'coco'

    def read_truth(self, ann_file: str) -> None:
        super().read_truth(ann_file)
        self._absent = {
            image['id']: set(image.get('neg_category_ids', ()))
            for image in self.annotations['images']
        }

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Keep one record per image."""
        if not self.results:  # the start of a run, by when the dataset's metainfo is known
            self._category_ids = self._find_categories('classes')
        for sample in data_samples:
            if self.truth.is_lvis:  # its limit is on an image's boxes, where COCO's is per class
                found = sample['pred_instances']
                best = found['scores'].argsort(descending=True, stable=True)[: self.truth.max_boxes]
                found = {key: found[key][best] for key in ('bboxes', 'scores', 'labels')}
                sample = dict(sample, pred_instances=found)
            answers = self.sample_answers(sample, self._category_ids)
            self.results.append((sample['img_id'], list(filter(self._counts, answers))))

    def _counts(self, answer: Answer) -> bool:
        """Tell whether an answer bears on AP. LVIS vouches for only some absent classes."""
        if self.truth.is_positive(answer):
            return True
        absent = not self.truth.is_lvis or answer.category_id in self._absent[answer.image_id]
        return absent and len(answer.scores) > 0

    def compute_metrics(self, results: list) -> dict[str, float]:
        """Return AP and AP50 of the base, the novel and all classes, and log them per class."""
        answers = self.all_answers(results)
        num_objects = self.truth.count_objects(answers)
        ranking = Ranking(answers, self.truth)
        [table] = ranking.average_precision()

        def score(category_ids: list[int]) -> tuple[float, float]:
            return mean_ap(table[:, np.isin(ranking.category_ids, category_ids)])

        metrics, splits = {}, {}
        for split in ('base', 'novel'):
            category_ids = self._find_categories(f'{split}_classes')
            metrics[f'{split}_ap'], metrics[f'{split}_ap50'] = score(category_ids)
            splits.update(dict.fromkeys(category_ids, split))
        category_ids = self._find_categories('classes')
        metrics['bbox_mAP'], metrics['bbox_mAP_50'] = score(category_ids)
        if self.truth.is_lvis:
            for group in 'rcf':
                members = [c for c in category_ids if self.truth.frequency.get(c) == group]
                metrics[f'bbox_AP{group}'], _ = score(members)

        rows: list[list] = [['class', 'split', 'objects', 'AP', 'AP50']]
        for name, c in zip(self.dataset_meta['classes'], category_ids, strict=True):
            rows.append([name, splits.get(c, ''), num_objects[c], *map(format_ap, score([c]))])
        print_log('\n' + AsciiTable(rows).table, logger='current')
        self.save(answers)
        return metrics

    def _find_categories(self, key: str) -> list[int]:
        if key not in (self.dataset_meta or {}):
            raise ValueError(f"BaseNovelMetric needs {key!r} in the dataset's metainfo")
        selected = select_classes(self.annotations, self.dataset_meta[key], self.ann_file)
        return [category['id'] for category in selected['categories']]
