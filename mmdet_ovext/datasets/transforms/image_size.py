"""A check that a photo and its annotations describe the same picture."""

from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class CheckImageSize(BaseTransform):
    """Fails if a training photo is not of the size that its annotation gives.

    Its boxes would be in the wrong place. The usual causes are photos resized after labelling, and
    labels drawn without applying the EXIF rotation.
    """

    def transform(self, results: dict) -> dict:
        height, width = results['ori_shape']
        if (results['height'], results['width']) != (height, width):
            raise ValueError(
                f'{results["img_path"]}: the upright photo is {width} x {height} pixels, but its '
                f'annotation says {results["width"]} x {results["height"]}'
            )
        return results
