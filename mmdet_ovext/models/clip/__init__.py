"""Frozen open_clip encoders of images, regions and class names. They know nothing of detection."""

from .regions import ResNetRegions
from .resnet import CLIPResNet
from .text import TextEncoder

__all__ = ['CLIPResNet', 'ResNetRegions', 'TextEncoder']
