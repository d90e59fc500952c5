"""The Object Localization Network (Kim et al., 2022): a detector with no classes."""

from typing import Any

from mmdet.models.detectors import TwoStageDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor

from ...checkpoints import StrictLoading
from ...ops import use_fast_layers
from .soco import load_soco


@MODELS.register_module()
class OLN(StrictLoading, TwoStageDetector):
    """Faster R-CNN that scores a box by how well it is placed. Every prediction has the label 0.

    Args:
        backbone: Its config.
        soco_weights: A file of SoCo's, which initialises the backbone and the neck in place of
            the backbone's ``init_cfg``.
        **kwargs: ``TwoStageDetector``'s.
    """

    takes_unknown_boxes = True

    def __init__(self, backbone: dict, *, soco_weights: str | None = None, **kwargs: Any) -> None:
        if soco_weights:
            backbone = {key: value for key, value in backbone.items() if key != 'init_cfg'}
        super().__init__(backbone, **kwargs)
        self.soco_weights = soco_weights
        use_fast_layers(self)

    def init_weights(self) -> None:
        super().init_weights()
        if self.soco_weights:
            load_soco(self.backbone, self.neck, self.soco_weights)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        # The stock method hides the labels from the RPN, and with them which boxes are unknown.
        x = self.extract_feat(batch_inputs)
        losses, proposals = self.rpn_head.loss_and_predict(
            x, batch_data_samples, proposal_cfg=self.train_cfg.rpn_proposal
        )
        return {**losses, **self.roi_head.loss(x, proposals, batch_data_samples)}
