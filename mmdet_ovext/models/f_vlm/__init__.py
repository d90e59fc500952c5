"""F-VLM: Faster R-CNN on a frozen CLIP, which OV-DQUO's Table 2b trains with wildcard matching."""

from .detector import FVLM
from .roi_head import FVLMBBoxHead, FVLMRoIHead
from .rpn_head import WildcardRPNHead

__all__ = ['FVLM', 'FVLMBBoxHead', 'FVLMRoIHead', 'WildcardRPNHead']
