"""Parts for mmengine's runner that know nothing of a particular model."""

from .moments import RecordMomentsHook
from .muon import MuonAdamW
from .retention import RetentionHook
from .schedule import ReplaySchedulerHook, WarmupLR

__all__ = ['MuonAdamW', 'RecordMomentsHook', 'ReplaySchedulerHook', 'RetentionHook', 'WarmupLR']
