"""A moving average of the weights that suits a schedule of any length."""

from copy import deepcopy

from mmdet.registry import MODELS
from mmengine.model import BaseAveragedModel
from torch import Tensor, nn

from .clip.frozen import Frozen


@MODELS.register_module()
class ScaledEMA(BaseAveragedModel):
    """An ``ema_type`` for ``EMAHook`` whose memory is a share of the steps taken so far.

    The momentum after t steps is 1 / (1 + window * t). The default reaches the 4e-5 of OV-DQUO's
    release at step 100,000, where its schedule ends. Step t counts in proportion to about t cubed,
    so early weights fade as fast in a short run as in a long one. With the release's fixed
    momentum, they still make up 87% of the average after an epoch of COCO.

    Args:
        model: The model; the hook supplies it. Its frozen networks are shared and not copied.
        window: The share of the past steps to remember. 1 gives their plain mean.
    """

    def __init__(self, model: nn.Module, *, window: float = 0.25) -> None:
        if not 0 < window <= 1:
            raise ValueError(f"ScaledEMA's window must be above 0 and at most 1, not {window}")
        super().__init__(nn.Module())  # it would copy all of the model
        shared = {id(part.net): part.net for part in model.modules() if isinstance(part, Frozen)}
        self.module = deepcopy(model, shared).requires_grad_(False)
        self.avg_parameters = dict(self.module.named_parameters())
        self.window = window

    def avg_func(self, averaged_param: Tensor, source_param: Tensor, steps: int) -> None:
        averaged_param.lerp_(source_param, 1 / (1 + self.window * int(steps)))
