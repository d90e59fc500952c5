"""Open-world pseudo labels: a detector with no classes, and an estimator of foreground."""

from .filters import ProposalFilter, best_overlap
from .foreground import (
    BACKGROUND_IOU,
    MIN_BOXES,
    ForegroundEstimator,
    pool_boxes,
    random_background,
)
from .oln import OLN
from .quality import SigmoidL1Loss
from .roi_head import OLNBBoxHead, OLNRoIHead
from .rpn_head import OLNRPNHead

__all__ = [
    'BACKGROUND_IOU',
    'MIN_BOXES',
    'OLN',
    'ForegroundEstimator',
    'OLNBBoxHead',
    'OLNRPNHead',
    'OLNRoIHead',
    'ProposalFilter',
    'SigmoidL1Loss',
    'best_overlap',
    'pool_boxes',
    'random_background',
]
