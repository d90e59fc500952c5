"""The head: one match logit and one box per query, its losses, and CLIP's say on the class."""

from typing import Any

import torch
from mmdet.models import DeformableDETRHead
from mmdet.models.layers import inverse_sigmoid
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmdet.utils import reduce_mean
from torch import Tensor, nn

from ..clip.regions import Regions
from ..hosts import belongs_in, misplaced
from .assigner import ConditionalAssigner
from .denoising import DenoisingQueries
from .losses import box_losses, logit_losses
from .scoring import best_name_probabilities, class_probabilities, cosine, none_cosine
from .targets import Targets, overlaps

HOST = "OVDQUO, as model.bbox_head; mmdet's DINO takes a DINOHead"


@MODELS.register_module()
class WildcardMatchingHead(DeformableDETRHead):
    """Predicts whether a query's box holds what its text names.

    Queries with a class's text are matched to that class's boxes, and queries with the wildcard's
    text to unknown boxes. No layer depends on the classes: CLIP names the final boxes.

    Args:
        embed_dims: The decoder's width.
        loss_cls: The match loss, on one sigmoid logit; by default ``DetachedVarifocalLoss``. Each
            loss is an mmdet config that is merged into the default's, as an inherited one would be.
        loss_bbox: On cxcywh fractions; by default ``L1Loss``.
        loss_iou: On xyxy boxes; by default ``NormalizedGIoULoss``.
        loss_dn: On the denoising queries' logits; by default ``BinaryFocalLoss``.
        match_weight: The ``loss_weight`` of a ``loss_cls`` that states none.
        l1_weight: Likewise of ``loss_bbox``.
        giou_weight: Likewise of ``loss_iou``.
        denoising_weight: Likewise of ``loss_dn``; beta in equation 14.
        weight_power: An unknown box's loss is weighted by its foreground probability to this power.
        encoder_repeats: How many proposals each box is matched to in the encoder's loss.
        match_power: A score is the match probability to this power, times the class's.
        score_from: On a ResNet, ``'fine'`` runs CLIP's last stage on each final box, as the
            release does. ``'coarse'`` pools the finished map, which is hundreds of times cheaper.
        none_rank: Which cosine of the general vocabulary stands for "none of the above".
            ``None`` gives the release's logit of 0, with which every object becomes one of the
            classes asked for.
    """

    takes_unknown_boxes = True

    def __init__(
        self,
        *,
        embed_dims: int = 256,
        loss_cls: dict | None = None,
        loss_bbox: dict | None = None,
        loss_iou: dict | None = None,
        loss_dn: dict | None = None,
        match_weight: float = 2.0,
        l1_weight: float = 5.0,
        giou_weight: float = 2.0,
        denoising_weight: float = 2.0,
        weight_power: float = 0.5,
        encoder_repeats: int = 1,
        match_power: float = 1.0,
        score_from: str = 'fine',
        none_rank: int | None = 5,
        num_pred_layer: int = 7,
        share_pred_layer: bool = False,
        as_two_stage: bool = True,
        train_cfg: Any = None,
        test_cfg: Any = None,
        **unknown: Any,
    ) -> None:
        if 'num_classes' in unknown:
            raise misplaced(self, f'{HOST}. It has no num_classes')
        if unknown:
            raise TypeError(f'{type(self).__name__} has no option {", ".join(unknown)}')
        if score_from not in ('fine', 'coarse'):
            raise ValueError(f"bbox_head.score_from must be 'fine' or 'coarse', not {score_from!r}")
        loss_cls, match_weight = _split_weight(loss_cls, 'DetachedVarifocalLoss', match_weight)
        loss_bbox, l1_weight = _split_weight(loss_bbox, 'L1Loss', l1_weight)
        loss_iou, giou_weight = _split_weight(loss_iou, 'NormalizedGIoULoss', giou_weight)
        loss_dn, denoising_weight = _split_weight(loss_dn, 'BinaryFocalLoss', denoising_weight)
        super().__init__(
            num_classes=1,
            embed_dims=embed_dims,
            loss_cls=loss_cls,
            loss_bbox=loss_bbox,
            loss_iou=loss_iou,
            num_pred_layer=num_pred_layer,
            share_pred_layer=share_pred_layer,
            as_two_stage=as_two_stage,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
        )
        self.loss_dn = MODELS.build(loss_dn)
        for key in ('loss_cls', 'loss_dn'):
            if not getattr(self, key).use_sigmoid:
                raise ValueError(f'bbox_head.{key} gets one logit, so it needs use_sigmoid=True')
        if train_cfg and not isinstance(self.assigner, ConditionalAssigner):
            raise ValueError(
                f'{type(self).__name__} needs a ConditionalAssigner, which takes match_costs too, '
                f'in place of {type(self.assigner).__name__}. Both belong in OVDQUO'
            )
        # One match branch serves all decoder layers; the second is the encoder's.
        self.cls_branches: nn.ModuleList = nn.ModuleList(self.cls_branches[:2])
        self.match_weight = match_weight
        self.l1_weight = l1_weight
        self.giou_weight = giou_weight
        self.denoising_weight = denoising_weight
        self.weight_power = weight_power
        self.encoder_repeats = encoder_repeats
        self.match_power = match_power
        self.score_from = score_from
        self.none_rank = none_rank

    def objectness(self, memory: Tensor) -> Tensor:
        """Return the logit of each encoder token, (B, tokens)."""
        return self.cls_branches[1](memory)[..., 0].float()

    def propose(self, memory: Tensor, anchor_logits: Tensor) -> Tensor:
        """Return the box of each encoder token, (B, tokens, 4) cxcywh."""
        return (self.reg_branches[-1](memory) + anchor_logits).sigmoid()

    def forward(self, hidden_states: Tensor, references: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return each decoder layer's match logits, (L, B, Q), and boxes, (L, B, Q, 4) cxcywh."""
        boxes = [
            (self.reg_branches[i](hidden) + inverse_sigmoid(references[i], eps=1e-3)).sigmoid()
            for i, hidden in enumerate(hidden_states)
        ]
        return self.cls_branches[0](hidden_states)[..., 0].float(), torch.stack(boxes)

    @belongs_in(HOST)
    def loss(
        self,
        hidden_states: Tensor,
        references: list[Tensor],
        *,
        proposal_logits: Tensor,
        proposal_boxes: Tensor,
        query_labels: Tensor,
        targets: Targets,
        denoising: DenoisingQueries | None,
    ) -> dict[str, Tensor]:
        """Equation 14, for each decoder layer and for the encoder's proposals, (B, Q)."""
        logits, boxes = self(hidden_states, references)
        first = logits.size(2) - query_labels.size(1)  # denoising queries come before
        decoder = logits[:, :, first:], boxes[:, :, first:]
        encoder = proposal_logits[None], proposal_boxes[None]
        matched = self.assigner.assign(*decoder, targets, query_labels)
        proposed = self.assigner.assign(*encoder, targets, repeats=self.encoder_repeats)

        # As in the release, the last layer's matches normalise every loss.
        counts = torch.stack([matched.valid[-1] & ~matched.unknown[-1], matched.unknown[-1]])
        counts = reduce_mean(counts.sum(dim=(1, 2)).float()).clamp(min=1)  # known, unknown
        layers = self._matching_losses(*decoder, matched, counts)
        if denoising is not None:
            total = self._denoising_loss(logits[:, :, :first], denoising)
            layers['dn_loss_cls'] = total / (counts[0] * denoising.num_groups)

        losses = {name: values[-1] for name, values in layers.items()}
        for name, values in layers.items():
            losses.update({f'd{layer}.{name}': value for layer, value in enumerate(values[:-1])})
        counts = counts * self.encoder_repeats
        for name, values in self._matching_losses(*encoder, proposed, counts).items():
            losses[f'enc_{name}'] = values[0]
        return losses

    def _matching_losses(
        self, logits: Tensor, boxes: Tensor, matched: Targets, counts: Tensor
    ) -> dict[str, Tensor]:
        """Equations 9 and 10, per layer. The paper's match loss is focal, the release's varifocal.

        A matched query learns its IoU, weighted by its target's foreground probability.
        """
        iou = overlaps(boxes.detach(), matched.boxes, aligned=True) * matched.valid
        weights = (matched.weights**self.weight_power).where(matched.valid, 1)
        match = logit_losses(self.loss_cls, logits, matched.valid, iou, weights)
        l1, giou = box_losses(self.loss_bbox, self.loss_iou, boxes, matched)
        return {
            'loss_cls': self.match_weight * match.sum(dim=(1, 2)) / counts.sum(),
            'loss_bbox': self.l1_weight * l1.sum(dim=(1, 2)) / counts[0],
            'loss_iou': self.giou_weight * giou.sum(dim=(1, 2)) / counts[0],
        }

    def _denoising_loss(self, logits: Tensor, queries: DenoisingQueries) -> Tensor:
        """Equation 13, where the release weights the positives only; a sum per layer."""
        positive = queries.positive.expand_as(logits)
        weights = (queries.weights**self.weight_power).expand_as(logits)
        losses = logit_losses(self.loss_dn, logits, positive, positive.float(), weights)
        return self.denoising_weight * losses.sum(dim=(1, 2))

    @belongs_in(HOST)
    def predict(self, hidden_states: Tensor, references: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the last layer's xyxy boxes, (P, Q, 4), and the factors of their scores, (P, Q).

        Args:
            hidden_states: The decoder's output for P prompts on one image, (L, P, Q, width).
            references: The boxes that its layers started from.
        """
        logits, boxes = (layers[-1] for layers in self(hidden_states, references))
        return bbox_cxcywh_to_xyxy(boxes), logits.sigmoid() ** self.match_power

    def classify(
        self,
        boxes: Tensor,
        prompts: Tensor,
        *,
        regions: Regions,
        text: Tensor,
        general_text: Tensor | None,
        best_name: bool = False,
    ) -> Tensor:
        """The other factor of equation 3, with the release's softmax: (R, C).

        Args:
            boxes: xyxy, (R, 4).
            prompts: The index of each one's prompt, (R,).
            regions: Embeds boxes of the image.
            text: Each prompt's classes, (P, C, D).
            general_text: The vocabulary behind "none of the above", if ``none_rank`` is set.
            best_name: Score each box's best class against that alone, if there is one.
        """
        embed = regions.fine if self.score_from == 'fine' else regions.coarse
        embeddings = embed(boxes[None])[0]  # (R, D)
        none = embeddings.new_zeros(len(boxes))
        if self.none_rank and general_text is not None:
            none = none_cosine(embeddings, general_text, self.none_rank)
        cosines = cosine(embeddings, text.flatten(0, 1)).unflatten(1, text.shape[:2])  # (R, P, C)
        own = cosines.take_along_dim(prompts[:, None, None], dim=1)[:, 0]
        alone = best_name and self.none_rank
        return (best_name_probabilities if alone else class_probabilities)(own, none)


def _split_weight(config: dict | None, default: str, weight: float) -> tuple[dict, float]:
    """Return a loss's config without its ``loss_weight``, which scales the sum, and that."""
    config = {'type': default, **(config or {})}
    if config.pop('_delete_', False):  # mmengine leaves it in when the base config lacks the key
        weight = 1.0
    return config, config.pop('loss_weight', weight)
