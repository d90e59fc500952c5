"""Parts for mmengine's runner that know nothing of a particular model."""

from .muon import MuonAdamW

__all__ = ['MuonAdamW']
