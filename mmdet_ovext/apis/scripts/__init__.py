"""mmdet's installed scripts, run on the repaired stack and fitted to our models and data sets."""

from .launcher import installed_scripts, run_script

__all__ = ['installed_scripts', 'run_script']
