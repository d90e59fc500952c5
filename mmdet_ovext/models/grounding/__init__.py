"""Early-fusion detectors with attention sinks (Ruis et al., ICLR 2026).

Shape letters: N vision tokens, T text tokens, L tokens of one name or sink, Q queries, C classes,
S sinks, D model width, E BERT's width, H attention heads, K head width.
"""

from .grounding_dino import SinkGroundingDINO
from .text_encoder import BlockBert

__all__ = ['BlockBert', 'SinkGroundingDINO']
