"""How many objects class-agnostic boxes find, and how well a weight tells them from background."""

from collections.abc import Sequence

import numpy as np
import scipy  # loads scipy.stats, which is slow to import, on first use
from mmdet.evaluation import bbox_overlaps
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from numpy.typing import ArrayLike

HIT_IOU = 0.5


def best_ious(boxes: ArrayLike, others: ArrayLike) -> np.ndarray:
    """Return each box's largest IoU with any of ``others``, or 0 if there are none."""
    return bbox_overlaps(*(np.reshape(x, (-1, 4)) for x in (boxes, others))).max(axis=1, initial=0)


def share(flags: ArrayLike) -> float | None:
    """Return the share of true values, or ``None`` of none at all."""
    return float(np.asarray(flags).mean()) if np.size(flags) else None


def auc(positives: ArrayLike, negatives: ArrayLike) -> float | None:
    """Return the chance that a positive scores above a negative, with half for a tie."""
    pairs = np.size(positives) * np.size(negatives)
    return (
        float(scipy.stats.mannwhitneyu(positives, negatives).statistic / pairs) if pairs else None
    )


@METRICS.register_module()
class ProposalRecallMetric(BaseMetric):
    """The share of base and of novel objects that an image's best boxes reach at IoU 0.5.

    It reads ``BaseNovelDataset``'s split, and gives keys such as ``recall/novel@10``. A split
    without objects has no key.

    Args:
        top: The numbers of boxes an image may have.
        collect_device: See ``BaseMetric``.
    """

    default_prefix = 'recall'

    def __init__(self, top: Sequence[int] = (3, 10, 30), collect_device: str = 'cpu') -> None:
        super().__init__(collect_device)
        self.top = tuple(top)

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        names, novel = self.dataset_meta['classes'], self.dataset_meta['novel_classes']
        for sample in data_samples:
            found, truth = sample['pred_instances'], sample['gt_instances']
            boxes = found['bboxes'][found['scores'].argsort(descending=True)].cpu().numpy()
            splits = ['novel' if names[i] in novel else 'base' for i in truth['labels'].tolist()]
            hits = [
                best_ious(truth['bboxes'].cpu().numpy(), boxes[:k]) >= HIT_IOU for k in self.top
            ]
            self.results.append(list(zip(splits, np.transpose(hits), strict=True)))

    def compute_metrics(self, results: list) -> dict[str, float]:
        metrics = {}
        for split in ('base', 'novel'):
            if hits := [hit for image in results for kind, hit in image if kind == split]:
                recalls = zip(self.top, np.mean(hits, axis=0).tolist(), strict=True)
                metrics.update({f'{split}@{k}': recall for k, recall in recalls})
        return metrics
