"""Motion, zones, tracks and visits. Nothing here opens a file or runs a model.

A *look* is one frame that the model saw, with its boxes. A *visit* is one object's stay in view.
"""

from .looks import Look, Sighting
from .motion import READ_GAP, MotionGate
from .visits import Change, Visit, VisitTracker, find_visits, tracking_floor
from .zones import Zones, check_zones

__all__ = [
    'READ_GAP',
    'Change',
    'Look',
    'MotionGate',
    'Sighting',
    'Visit',
    'VisitTracker',
    'Zones',
    'check_zones',
    'find_visits',
    'tracking_floor',
]
