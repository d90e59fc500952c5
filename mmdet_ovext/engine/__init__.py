"""Parts for mmengine's runner that know nothing of a particular model."""

from .muon import MuonAdamW
from .schedule import ReplaySchedulerHook, WarmupLR

__all__ = ['MuonAdamW', 'ReplaySchedulerHook', 'WarmupLR']
