"""The work of ``ovext teach``: a few labelled or empty photos in, a file for ``--taught`` out."""

from .command import teach
