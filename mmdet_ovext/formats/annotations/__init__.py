"""The one reader of annotations. COCO, LVIS, VOC and YOLO files all become a COCO data set."""

from .coco import ImageId, Prompt, check_annotations, is_lvis
from .photos import closest_paths, find_photos, is_foreign, path_parts, with_local_names
from .reader import read_annotations
from .selection import only_images, only_subset, restrict_classes, select_classes, share_classes
from .voc import read_voc, voc_folder

__all__ = [
    'ImageId',
    'Prompt',
    'check_annotations',
    'closest_paths',
    'find_photos',
    'is_foreign',
    'is_lvis',
    'only_images',
    'only_subset',
    'path_parts',
    'read_annotations',
    'read_voc',
    'restrict_classes',
    'select_classes',
    'share_classes',
    'voc_folder',
    'with_local_names',
]
