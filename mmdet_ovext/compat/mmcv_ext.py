"""mmcv-lite has no ``mmcv._ext``, without which ``import mmdet.models`` fails."""

import importlib.util
import sys


def repair() -> bool:
    """Put the PyTorch stand-ins in the extension's place, where it is missing."""
    if importlib.util.find_spec('mmcv._ext') is not None:
        return False
    from . import mmcv_stand_ins

    sys.modules['mmcv._ext'] = mmcv_stand_ins
    return True
