"""The loading step of our configs, which shares its reader with ``OVInferencer``."""

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.registry import TRANSFORMS
from mmengine.fileio import get

from ...media.images import decode_image


@TRANSFORMS.register_module()
class LoadPicture(LoadImageFromFile):
    """Loads ``img_path`` as ``read_image`` does: upright 8-bit BGR, as a viewer shows it.

    mmcv's loader drops the alpha channel, keeps the top byte of a deep pixel whatever its range,
    and reads no HEIC.

    Args:
        to_float32: Give float32 pixels, still from 0 to 255.
        ignore_empty: Skip a file that cannot be read, in place of raising.
        backend_args: Options of mmengine's file backend.
    """

    def __init__(
        self,
        to_float32: bool = False,
        *,
        ignore_empty: bool = False,
        backend_args: dict | None = None,
    ) -> None:
        super().__init__(to_float32, ignore_empty=ignore_empty, backend_args=backend_args)

    def transform(self, results: dict) -> dict | None:
        path = results['img_path']
        try:
            image = decode_image(get(path, backend_args=self.backend_args), path)
        except (OSError, ValueError):
            if self.ignore_empty:
                return None
            raise
        results['img'] = image.astype(np.float32) if self.to_float32 else image
        results['img_shape'] = results['ori_shape'] = image.shape[:2]
        return results
