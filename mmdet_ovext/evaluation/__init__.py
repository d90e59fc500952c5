"""Metrics, and the arithmetic behind them."""

from .background_fp import TARGETS, background_fp_metrics
from .background_fp_metric import BackgroundFPMetric
from .base_novel_metric import BaseNovelMetric
from .formatting import format_scores
from .fpr import allowed_false_positives, false_positive_rate, threshold_for_fpr
from .matching import GroundTruth
from .recall import ProposalRecallMetric
from .split_hook import NovelBoostHook, NovelClassCheckHook

__all__ = [
    'TARGETS',
    'BackgroundFPMetric',
    'BaseNovelMetric',
    'GroundTruth',
    'NovelBoostHook',
    'NovelClassCheckHook',
    'ProposalRecallMetric',
    'allowed_false_positives',
    'background_fp_metrics',
    'false_positive_rate',
    'format_scores',
    'threshold_for_fpr',
]
