"""OV-DQUO.

Shape letters: B images, P prompts, Q queries, R regions, C classes, G target slots, U unknown
boxes, L decoder layers, D CLIP's embedding width. Boxes are fractions of the unpadded image.
"""

from .assigner import ConditionalAssigner
from .denoising import DenoisingTextQueryGenerator
from .detector import OVDQUO
from .head import WildcardMatchingHead
from .neck import ViTNeck
from .region_prompt import RegionPromptLearner
from .roqis import RoQIsSelector

__all__ = [
    'OVDQUO',
    'ConditionalAssigner',
    'DenoisingTextQueryGenerator',
    'RegionPromptLearner',
    'RoQIsSelector',
    'ViTNeck',
    'WildcardMatchingHead',
]
