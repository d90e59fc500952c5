"""Test-time augmentation for detectors that answer prompts."""

from typing import Any

import torch
from mmdet.models.test_time_augs import DetTTAModel
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine.config import ConfigDict
from torch import Tensor


@MODELS.register_module()
class PromptTTAModel(DetTTAModel):
    """mmdet's merging of views by NMS, which keeps ``label_names`` and caps each prompt's boxes.

    Args:
        nms: The config of mmcv's ``batched_nms``, merged into that of NMS at IoU 0.5.
        max_per_img: The most boxes for a prompt, unless the detector gave more on one view.
        **kwargs: ``BaseTTAModel``'s.
    """

    def __init__(self, *, nms: dict | None = None, max_per_img: int = 100, **kwargs: Any) -> None:
        nms = {'type': 'nms', 'iou_threshold': 0.5, **(nms or {})}
        super().__init__(ConfigDict(nms=nms, max_per_img=None), **kwargs)
        self.max_per_img = max_per_img

    @property
    def test_cfg(self) -> Any:
        """The detector's, which ``NovelBoostHook`` writes to."""
        return self.module.test_cfg

    def _merge_single_sample(self, data_samples: SampleList) -> DetDataSample:
        views = [sample.pred_instances for sample in data_samples]
        names = {
            label: name
            for view in views
            for label, name in zip(view.labels.tolist(), view.get('label_names', ()), strict=False)
        }
        sample = super()._merge_single_sample(data_samples)
        found = sample.pred_instances

        def prompts(labels: Tensor) -> Tensor:
            return labels if sample.get('per_class') else torch.zeros_like(labels)

        counts = [int(prompts(view.labels).bincount(minlength=1).max()) for view in views]
        cap, owners = max(self.max_per_img, *counts), prompts(found.labels)
        kept = torch.ones_like(owners, dtype=torch.bool)
        for prompt in torch.where(owners.bincount() > cap)[0]:
            kept[torch.where(owners == prompt)[0][cap:]] = False
        if len(found):
            found = found[kept]
        if names:
            found.label_names = [names[label] for label in found.labels.tolist()]
        sample.pred_instances = found
        return sample
