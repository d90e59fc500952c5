"""Training prompts like those of grounding data, in which something is always there to find."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class SamplePresentPrompt(BaseTransform):
    """Replace ``text`` by some of the classes that are present, and perhaps some absent ones.

    It goes after ``LoadAnnotations``. Boxes of the other classes are dropped, and labels then
    index the new ``text``. An image with no box to learn from is passed over.

    Args:
        absent_prob: The share of prompts that also hold absent classes.
    """

    def __init__(self, absent_prob: float = 0.6) -> None:
        if not 0 <= absent_prob <= 1:
            raise ValueError(f'absent_prob must be between 0 and 1, got {absent_prob}')
        self.absent_prob = absent_prob

    def transform(self, results: dict) -> dict | None:
        names, labels = results['text'], results['gt_bboxes_labels']
        present = np.unique(labels[(labels >= 0) & ~results['gt_ignore_flags']])
        if not len(present):
            return None
        asked = _some(present)
        absent = np.setdiff1d(np.arange(len(names)), labels)
        if len(absent) and np.random.rand() < self.absent_prob:
            asked = np.concatenate([asked, _some(absent)])
        asked = np.sort(asked)

        kept = np.isin(labels, asked)
        return dict(
            results,
            text=tuple(names[label] for label in asked),
            gt_bboxes=results['gt_bboxes'][kept],
            gt_bboxes_labels=np.searchsorted(asked, labels[kept]),
            gt_ignore_flags=results['gt_ignore_flags'][kept],
        )


def _some(labels: np.ndarray) -> np.ndarray:
    """Draw from one to all of the labels, each number being as likely."""
    return np.random.permutation(labels)[: np.random.randint(len(labels)) + 1]
