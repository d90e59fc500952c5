"""What our metrics share: an annotation file, and data samples read as answers to prompts."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from ..formats import Answer, ImageId, read_annotations, split_answers, write_results
from ..formats.results import SIGNATURE
from ..storage import check_outputs
from .matching import GroundTruth

# mmengine merges an evaluator's dict into that of the base config, such as mmdet's CocoMetric,
# LVISMetric or VOCMetric. These of their options have no bearing on our metrics.
_INHERITED_OPTIONS = (
    'metric',
    'classwise',
    'eval_mode',
    'backend_args',
    'proposal_nums',
    'use_mp_eval',
)


class AnswerMetric(BaseMetric):
    """Base of the metrics that keep one ``(image id, answers)`` record per dataset item.

    mmengine drops the samples that pad a distributed run by cutting the records to the length of
    the dataset, so any other count would lose or repeat images.

    Args:
        ann_file: Annotations in any format that is read, by default the dataset's. Only the
            images that are processed are scored.
        outfile: Where to write the boxes that were scored, as a COCO results list.
        **kwargs: Options of mmengine's ``BaseMetric``.
    """

    def __init__(
        self, ann_file: str | None = None, *, outfile: str | None = None, **kwargs: Any
    ) -> None:
        if outfile is not None and os.path.isdir(outfile):
            raise ValueError(f'outfile {outfile} is a folder; give the name of a JSON file')
        if kwargs.pop('format_only', False):
            raise ValueError(f'{type(self).__name__} needs annotations: remove format_only')
        super().__init__(**{k: v for k, v in kwargs.items() if k not in _INHERITED_OPTIONS})
        self.outfile = outfile
        self._follows_dataset = ann_file is None
        if ann_file is not None:
            self.read_truth(ann_file)

    @property
    def dataset_meta(self) -> Any:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: dict) -> None:
        self._dataset_meta = meta
        if self._follows_dataset:
            if 'ann_file' not in meta:
                raise ValueError(
                    f"{type(self).__name__} needs an ann_file with this dataset: the dataset's "
                    'own, with its data_root in front'
                )
            self.read_truth(meta['ann_file'])

    def read_truth(self, ann_file: str) -> None:
        """Read the annotations, which happens before any inference."""
        self.ann_file = ann_file
        folder = (self._dataset_meta or {}).get('img_folder')
        self.annotations = read_annotations(ann_file, images=folder, with_files=False)
        if self.outfile:
            check_outputs(self.outputs(Path(self.outfile)), [ann_file])
        self.truth = GroundTruth(self.annotations)
        self._sizes = {
            image['id']: (image.get('height'), image.get('width'))
            for image in self.annotations['images']
        }

    def outputs(self, outfile: Path) -> dict[Path, bytes]:
        """Return the files that :meth:`save` writes, with their signatures."""
        return {outfile: SIGNATURE}

    def sample_answers(self, sample: dict, category_ids: Sequence[int]) -> list[Answer]:
        """Check a sample and split its boxes by label; label i is ``category_ids[i]``."""
        image_id = sample['img_id']
        self._check_image(sample)
        found = sample['pred_instances']
        labels = torch.as_tensor(found['labels']).cpu().numpy()
        boxes, scores = (
            torch.as_tensor(found[key]).detach().cpu().double().numpy()
            for key in ('bboxes', 'scores')
        )
        problems = {
            'a NaN or infinite score': ~np.isfinite(scores),
            'a NaN or infinite box': ~np.isfinite(boxes),
            'a box of negative size': boxes[:, 2:] < boxes[:, :2],
            f'a label outside the {len(category_ids)} classes that were asked for': (
                (labels < 0) | (labels >= len(category_ids))
            ),
        }
        for problem, wrong in problems.items():
            if wrong.any():
                raise ValueError(f'{self.describe(sample)}: the detector returned {problem}')
        return split_answers(image_id, category_ids, np.column_stack([boxes, scores, labels]))

    def all_answers(self, records: Sequence[tuple[ImageId, list[Answer]]]) -> list[Answer]:
        """Join the collected records, in the order of their image ids."""
        for image_id, count in Counter(image_id for image_id, _ in records).items():
            if count > 1:
                raise ValueError(f'{self.ann_file}: image {image_id!r} was tested {count} times')
        ordered = sorted(records, key=lambda record: record[0])
        return list(chain.from_iterable(answers for _, answers in ordered))

    def save(self, answers: Sequence[Answer]) -> None:
        """Write ``outfile``, if there is one."""
        if self.outfile is not None:
            write_results(self.outfile, answers)
            print_log(f'Results are saved in {self.outfile}', logger='current')

    def describe(self, sample: dict) -> str:
        """Name a sample at the start of an error message."""
        path = f' ({sample["img_path"]})' if sample.get('img_path') else ''
        return f'{self.ann_file}: image {sample["img_id"]!r}{path}'

    def _check_image(self, sample: dict) -> None:
        if sample['img_id'] not in self._sizes:
            raise ValueError(
                f'{self.describe(sample)}: unknown image id; '
                'give the metric the same ann_file as the dataset'
            )
        annotated = self._sizes[sample['img_id']]
        decoded = tuple(sample.get('ori_shape', annotated))[:2]
        if None not in annotated and decoded != annotated:
            raise ValueError(
                f'{self.describe(sample)}: the photo is {decoded[1]} x {decoded[0]} pixels, but '
                f'annotated as {annotated[1]} x {annotated[0]}; was it resized, or annotated '
                'without its EXIF rotation?'
            )
