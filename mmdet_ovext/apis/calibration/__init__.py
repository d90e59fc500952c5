"""The work of ``ovext calibrate``: empty footage in, a threshold for a false-alarm rate out."""

from .command import calibrate
