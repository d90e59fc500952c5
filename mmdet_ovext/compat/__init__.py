"""Repairs to gaps in the upstream stack, applied on import.

Each module closes one gap. Its ``repair()`` probes first, does nothing on a healthy stack and
returns whether it changed anything. No installed file is edited.
"""

try:
    import cv2
except ImportError as error:  # mmengine and lvis require the build of OpenCV that links to libGL
    raise ImportError(
        f'OpenCV does not load ({error}). On a machine without a desktop, run: '
        'pip install --force-reinstall --no-deps opencv-python-headless'
    ) from None

from . import (
    checkpoint_pickles,
    cpu_amp,
    cpu_ranks,
    inferencer_loader,
    inferencer_texts,
    lvis_float,
    mmcv_ext,
    mps_device,
    onednn_cache,
    package_lookup,
    transformers_bert,
)

_GAPS = (
    mps_device,  # before those that ask for the device
    onednn_cache,
    mmcv_ext,
    transformers_bert,
    package_lookup,
    checkpoint_pickles,
    cpu_ranks,
    cpu_amp,
    lvis_float,
    inferencer_loader,
    inferencer_texts,
)

#: Whether each repair, by module name, was needed on this stack.
REPAIRS: dict[str, bool] = {gap.__name__.rpartition('.')[2]: gap.repair() for gap in _GAPS}

__all__ = ['REPAIRS']
