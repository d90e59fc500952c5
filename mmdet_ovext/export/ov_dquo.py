"""The graph of OV-DQUO."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from ..models.detections import Detections
from ..models.ov_dquo.detector import OVDQUO, PROMPTS_PER_BATCH, Prompts, View, join_views
from ..models.ov_dquo.scoring import best_pairs, vote
from .network import Network, check_prompts


class OVDQUONetwork(Network):
    """Its heavy part gives (P, Q, 4) boxes and (P, Q, C) scores. It names every box."""

    def __init__(self, detector: OVDQUO, sample: DetDataSample) -> None:
        super().__init__(detector, sample)
        self.prompts = detector.embed_prompts(sample)
        self.clip_boxes = detector.test_cfg.clip_boxes
        check_prompts(len(self.prompts.labels))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        views = self.detector.embed_views(pixels[0], self.sample)
        boxes, scores = zip(*map(self._score, views), strict=True)
        return join_views(boxes), torch.cat(scores, dim=1)

    def _score(self, view: View) -> tuple[Tensor, ...]:
        def score(prompts: Prompts) -> tuple[Tensor, Tensor]:
            boxes, match = self.detector.match(view, prompts)
            rows = torch.arange(len(match))[:, None].expand_as(match).flatten()
            probabilities = self.detector.classify(view, prompts, boxes.flatten(0, 1), rows)
            return boxes, match[..., None] * probabilities.unflatten(0, match.shape)

        batches = map(score, self.prompts.split(PROMPTS_PER_BATCH))
        return tuple(map(torch.cat, zip(*batches, strict=True)))

    def detect(self, outputs: Sequence[Tensor], floor: Tensor) -> Detections:
        cfg, answers = self.detector.test_cfg, []
        floor = floor.clamp(min=cfg.score_thr)
        for boxes, scores, labels in zip(*outputs, self.prompts.labels, strict=True):
            kept, values, own = best_pairs(boxes, scores, floor, cfg.nms_iou_thr, cfg.max_per_img)
            if iou_thr := cfg.get('vote_iou_thr'):
                kept = vote(kept, boxes, scores.T[own], iou_thr)
            answers.append(Detections(kept, values, labels[own]))
        return Detections.cat(answers)
