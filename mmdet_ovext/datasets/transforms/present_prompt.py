"""Training prompts like those of grounding data, in which something is always there to find."""

from collections.abc import Sequence

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.datasets import LVISV1Dataset
from mmdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class SamplePresentPrompt(BaseTransform):
    """Replace ``text`` by some of the classes that are present, and perhaps some absent ones.

    It goes after ``LoadAnnotations``. Boxes of the other classes are dropped, and labels then
    index the new ``text``. An image with no box to learn from is passed over.

    Args:
        absent_prob: The share of prompts that also hold absent classes.
        rename_prob: The share of classes, present or absent, that go by a random noun from LVIS's
            names. This stands in for the long tail of grounding data: words that are too rare to
            learn, and may name anything.
        held_out: Names that never serve as such a noun, nor as part of one.
    """

    def __init__(
        self, *, absent_prob: float = 0.6, rename_prob: float = 0, held_out: Sequence[str] = ()
    ) -> None:
        for key, prob in (('absent_prob', absent_prob), ('rename_prob', rename_prob)):
            if not 0 <= prob <= 1:
                raise ValueError(f'{key} must be between 0 and 1, got {prob}')
        self.absent_prob, self.rename_prob = absent_prob, rename_prob
        nouns = (name.lower() for name in LVISV1Dataset.METAINFO['classes'] if name.isalpha())
        self.nouns = [noun for noun in nouns if not any(name in noun for name in held_out)]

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

        nouns = iter(np.random.permutation(np.setdiff1d(self.nouns, names)).tolist())
        text = [
            next(nouns, names[label]) if np.random.rand() < self.rename_prob else names[label]
            for label in asked
        ]
        kept = np.isin(labels, asked)
        return dict(
            results,
            text=tuple(text),
            gt_bboxes=results['gt_bboxes'][kept],
            gt_bboxes_labels=np.searchsorted(asked, labels[kept]),
            gt_ignore_flags=results['gt_ignore_flags'][kept],
        )


def _some(labels: np.ndarray) -> np.ndarray:
    """Draw from one to all of the labels, each number being as likely."""
    return np.random.permutation(labels)[: np.random.randint(len(labels)) + 1]
