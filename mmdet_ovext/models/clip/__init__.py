"""Frozen open_clip encoders of images, regions and class names. They know nothing of detection."""

from .regions import ResNetRegions
from .resnet import CLIPResNet, CLIPResNetMaps
from .text import TextEncoder
from .vit import CLIPViT, ViTRegions

__all__ = ['CLIPResNet', 'CLIPResNetMaps', 'CLIPViT', 'ResNetRegions', 'TextEncoder', 'ViTRegions']
