"""Repairs to gaps in the upstream stack, applied on import.

Each module closes one gap. Its ``repair()`` probes first, does nothing on a healthy stack and
returns whether it changed anything. No installed file is edited.
"""

from . import mmcv_ext, package_lookup

_GAPS = (mmcv_ext, package_lookup)

#: Whether each repair, by module name, was needed on this stack.
REPAIRS: dict[str, bool] = {gap.__name__.rpartition('.')[2]: bool(gap.repair()) for gap in _GAPS}

__all__ = ['REPAIRS']
