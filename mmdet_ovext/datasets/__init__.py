from . import base_novel, probing, transforms
