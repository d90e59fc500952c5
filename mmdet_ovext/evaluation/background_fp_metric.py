"""The background false-positive benchmark as an mmengine metric."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import METRICS
from mmengine.logging import print_log

from ..formats import Answer, require_negative_prompt
from ..formats.asked import SIGNATURE, companion_path, write_companion
from .answer_metric import AnswerMetric
from .background_fp import background_fp_metrics
from .closed_set import ClosedSetPrompts
from .formatting import format_scores

_HOW_TO_PROBE = (
    "A detector that takes class names needs the dataset type 'ProbingDataset', and mmdet's own "
    "GroundingDINO and GLIP also test_cfg=dict(type='PerClassTestLoop')"
)


@METRICS.register_module()
class BackgroundFPMetric(AnswerMetric):
    """AP at 0.01, 0.05, 0.1 and 0.25 false positives per negative prompt.

    It scores a detector that takes class names on a ``ProbingDataset``, if the detector confirms
    with ``answered_per_class`` that each class had a prompt of its own. It scores a closed-set
    detector on mmdet's ``CocoDataset``, ``LVISV1Dataset`` or ``VOCDataset``. True boxes come from
    the file, so dumped samples can be scored offline.

    Args:
        ann_file: Annotations in any format that is read, by default the ``ProbingDataset``'s.
        outfile: Where to write all boxes as a COCO results list, for ``ovext score``. Without it,
            only the scores of negative prompts are kept in memory.
        **kwargs: Options of mmengine's ``BaseMetric``.
    """

    default_prefix = 'bgfp'

    def read_truth(self, ann_file: str) -> None:
        super().read_truth(ann_file)
        self._names = {c['id']: c['name'] for c in self.annotations['categories']}

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Keep one record per image."""
        if not self.results:  # the start of a run, which may have another dataset
            self._closed_set: ClosedSetPrompts | None = None
        for sample in data_samples:
            if 'img_id' not in sample:
                raise ValueError("BackgroundFPMetric needs 'img_id' in PackDetInputs' meta_keys")
            if _was_prompted(sample):
                self._check_protocol(sample)
            else:
                sample = self._as_prompted(sample)
            answers = self.sample_answers(sample, sample['prompt_cat_ids'])
            self._check_prompts(sample, answers)
            if self.outfile is None:
                answers = list(map(self.truth.slim, answers))
            self.results.append((sample['img_id'], answers))

    def compute_metrics(self, results: list) -> dict[str, float]:
        """Fit the thresholds on all images together, and log the table."""
        answers = self.all_answers(results)
        require_negative_prompt(map(self.truth.is_positive, answers), self.ann_file)
        splits = (self.dataset_meta or {}).get('prompt_splits', {})
        metrics = background_fp_metrics(answers, self.truth, splits)
        print_log(f'Background false positives: {format_scores(metrics)}', logger='current')
        self.save(answers)
        return {key: float(value) for key, value in metrics.items()}  # mmengine logs ints as null

    def outputs(self, outfile: Path) -> dict[Path, bytes]:
        return {**super().outputs(outfile), companion_path(outfile): SIGNATURE}

    def save(self, answers: Sequence[Answer]) -> None:
        """Also list the prompts, since those that found nothing leave no record."""
        super().save(answers)
        if self.outfile is not None:
            write_companion(self.outfile, (answer.prompt for answer in answers), self._names)

    def _as_prompted(self, sample: dict) -> dict:
        if self._closed_set is None:
            self._closed_set = ClosedSetPrompts(self.annotations, self.ann_file, self.dataset_meta)
        try:
            return self._closed_set.rewrite(sample)
        except ValueError as error:
            raise ValueError(f'{self.describe(sample)}: {error}') from None

    def _check_protocol(self, sample: dict) -> None:
        if not sample.get('answered_per_class'):
            raise ValueError(
                f'{self.describe(sample)}: the detector does not ask one class per prompt, and '
                f'all classes together is another protocol. {_HOW_TO_PROBE}. A closed-set '
                "detector keeps mmdet's dataset, without return_classes"
            )
        for key in ('prompt_cat_ids', 'prompt_positive'):
            if key not in sample:
                raise ValueError(f'BackgroundFPMetric needs {key!r} in a sample. {_HOW_TO_PROBE}')

    def _check_prompts(self, sample: dict, answers: list[Answer]) -> None:
        for answer, positive in zip(answers, sample['prompt_positive'], strict=True):
            if answer.category_id not in self._names:
                problem = f'unknown category id {answer.category_id}'
            elif positive != self.truth.is_positive(answer):
                problem = f'the dataset disagrees on whether category {answer.category_id} is there'
            else:
                continue
            raise ValueError(
                f'{self.describe(sample)}: {problem}; give the metric the same ann_file as the '
                'dataset'
            )


def _was_prompted(sample: dict) -> bool:
    """Tell whether the detector was given class names, so that its scores may depend on them."""
    signs = ('text', 'texts', 'token_positive_map', 'prompt_cat_ids', 'answered_per_class')
    return any(key in sample for key in signs) or 'label_names' in sample['pred_instances']
