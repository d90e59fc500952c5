"""Early-fusion detectors with attention sinks (Ruis et al., ICLR 2026).

Shape letters: P prompts, N vision tokens, T text tokens, L tokens of one name or sink, Q queries,
C classes, S sinks, D model width, E BERT's width, H attention heads, K head width.
"""

from .frozen_bert import FrozenBert
from .glip import SinkGLIP
from .grounding_dino import SinkGroundingDINO
from .sink_detector import SinkDetector
from .stock import PerClassTestLoop
from .text_encoder import BlockBert

__all__ = [
    'BlockBert',
    'FrozenBert',
    'PerClassTestLoop',
    'SinkDetector',
    'SinkGLIP',
    'SinkGroundingDINO',
]
