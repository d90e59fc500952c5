"""F-VLM (Kuo et al., arXiv 2209.15639), with OV-DQUO's wildcard for unknown boxes.

R regions, C classes, D embedding width.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.detectors import FasterRCNN
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from ...checkpoints import StrictLoading
from ...ops import use_fast_layers
from ...prompts import plain_name
from ..clip import CLIPResNet
from ..ov_dquo.scoring import LOGIT_SCALE, cosine, select_detections
from ..samples import prompted_names, shared_names, store_answers
from .roi_head import FVLMRoIHead
from .rpn_head import WildcardRPNHead

BACKGROUND = 'background'


def fuse_scores(detector_logits: Tensor, clip_logits: Tensor, clip_weights: Tensor) -> Tensor:
    """The weighted geometric mean of two softmaxes, (R, C + 1), whose last column is background.

    As in the release, the background keeps the detector's probability and the result is
    normalised. ``clip_weights``, (C,), are CLIP's exponents. Returns the classes' scores, (R, C).
    """
    weights = torch.cat([clip_weights, clip_weights.new_zeros(1)])
    fused = torch.lerp(detector_logits.log_softmax(-1), clip_logits.log_softmax(-1), weights)
    return fused.softmax(dim=-1)[:, :-1]


def share_wildcard(logits: Tensor, wildcard: Tensor, clip_logits: Tensor, novel: Tensor) -> Tensor:
    """Add the wildcard's probability to the ``novel`` classes, (C,), in CLIP's proportions.

    The detector learns to answer a novel object with the wildcard, whose logits are (R,), and not
    with its name. The other logits are (R, C + 1), with the background last.
    """
    shares = wildcard[:, None] + clip_logits.log_softmax(dim=-1)
    return torch.where(F.pad(novel, (0, 1)), torch.logaddexp(logits, shares), logits)


@MODELS.register_module()
class FVLM(StrictLoading, FasterRCNN):
    """Detects the classes that each data sample names in its ``text``.

    CLIP pools the refined boxes, where the release pools the proposals.

    Args:
        base_classes: The classes that it is trained on. Testing trusts the detector more on them.
        wildcard: The word that stands for unknown objects; ``None`` is plain F-VLM. Test with the
            word of training.
        base_clip_weight: CLIP's exponent in the score of a base class; alpha in the paper.
        novel_clip_weight: Its exponent for any other class; beta.
        **kwargs: ``FasterRCNN``'s.
    """

    takes_unknown_boxes = True

    def __init__(
        self,
        *,
        base_classes: Sequence[str],
        wildcard: str | None = None,
        base_clip_weight: float = 0.35,
        novel_clip_weight: float = 0.65,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        parts = dict(backbone=CLIPResNet, rpn_head=WildcardRPNHead, roi_head=FVLMRoIHead)
        for key, kind in parts.items():
            if not isinstance(getattr(self, key), kind):
                raise ValueError(f'FVLM needs a {kind.__name__} as model.{key}')
        if (width := self.roi_head.bbox_head.fc_cls.out_features) != self.backbone.embed_dims:
            raise ValueError(
                f'model.roi_head.bbox_head.embed_dims is {width}, but this CLIP embeds in '
                f'{self.backbone.embed_dims} dimensions'
            )
        self.base_classes = frozenset(map(plain_name, base_classes))
        self.wildcard = wildcard
        self.base_clip_weight = base_clip_weight
        self.novel_clip_weight = novel_clip_weight
        use_fast_layers(self)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.neck(self.backbone.maps(batch_inputs))

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        names = shared_names(batch_data_samples)
        if different := self.base_classes ^ set(map(plain_name, names)):
            raise ValueError(
                'model.base_classes must be the classes of the training set: they differ in '
                f'{sorted(different)}'
            )
        if self.wildcard:
            names = (*names, self.wildcard)
        elif any((sample.gt_instances.labels < 0).any() for sample in batch_data_samples):
            raise ValueError(
                "the training set has unknown boxes: set model.wildcard='object', or its "
                'pseudo_file=None'
            )
        # The stock method hides the labels from the RPN, and with them which boxes are unknown.
        x = self.extract_feat(batch_inputs)
        losses, proposals = self.rpn_head.loss_and_predict(
            x, batch_data_samples, proposal_cfg=self.train_cfg.rpn_proposal
        )
        text = self.backbone.text([*names, BACKGROUND])
        return losses | self.roi_head.loss(x, proposals, batch_data_samples, text=text)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Detect image by image: padding would make results depend on the rest of the batch."""
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            names = prompted_names(sample)
            height, width = sample.img_shape
            boxes, own, clip = self._regions(image[None, :, :height, :width])
            text = self.backbone.text([*names, self.wildcard or BACKGROUND, BACKGROUND])
            logits = self.roi_head.bbox_head.logits(own, text), LOGIT_SCALE * cosine(clip, text)
            novel = text.new_tensor([plain_name(x) not in self.base_classes for x in names]).bool()
            labels = torch.arange(len(names), device=image.device)
            prompts = labels[:, None] if sample.get('per_class') else labels[None]  # (P, C)
            answers = [self._answer(boxes, logits, novel[prompt], prompt) for prompt in prompts]
            store_answers(sample, answers, names, rescale=rescale)
        return batch_data_samples

    def _regions(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return an image's boxes as fractions, (R, 4), and the head's and CLIP's embeddings."""
        height, width = size = image.size(2), image.size(3)
        maps, regions = self.backbone(image, [size])
        x = self.neck(maps)
        [proposals] = self.rpn_head.predict(x, [DetDataSample(metainfo=dict(img_shape=size))])
        boxes, embeddings = self.roi_head.refine(x, proposals.bboxes.float(), size)
        boxes = boxes / boxes.new_tensor([width, height] * 2)
        return boxes, embeddings, regions.coarse(boxes[None])[0] if len(boxes) else embeddings

    def _answer(
        self, boxes: Tensor, logits: tuple[Tensor, Tensor], novel: Tensor, prompt: Tensor
    ) -> InstanceData:
        """Detect the classes whose indices are in ``prompt``, which compete with the background."""
        own, clip = (torch.cat([x[:, prompt], x[:, -1:]], dim=1) for x in logits)
        if self.wildcard:
            own = share_wildcard(own, logits[0][:, -2], clip, novel)
        weights = torch.where(novel, self.novel_clip_weight, self.base_clip_weight)
        cfg = self.test_cfg.rcnn
        found = select_detections(
            boxes,
            fuse_scores(own, clip, weights),
            score_thr=cfg.score_thr,
            iou_thr=cfg.nms.iou_threshold,
            max_boxes=cfg.max_per_img,
        )
        found.labels = prompt[found.labels]
        return found
