"""The work of ``ovext detect``: photos and videos in; tables, pictures and a summary out."""

from .command import detect_photos, run_detection
from .summary import describe
