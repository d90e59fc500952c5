"""OWL-ViT and OWLv2: late-interaction detectors, in which image and text meet in a dot product.

Shape letters: B images, Q image tokens (one box each), C classes, D embedding width, G true boxes.
"""

from .detector import OwlDetector
from .image_network import ImageNetwork, TokenFeatures
from .owl_vit import OWLViT
from .owlv2 import OWLv2
from .teaching import Example, Lesson, teach

__all__ = [
    'Example',
    'ImageNetwork',
    'Lesson',
    'OWLViT',
    'OWLv2',
    'OwlDetector',
    'TokenFeatures',
    'teach',
]
