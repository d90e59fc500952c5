"""Run mmdet's own train.py, with the same arguments, once mmdet_ovext has repaired the stack."""

import runpy
from importlib.resources import files

import mmdet_ovext  # noqa: F401

if __name__ == '__main__':
    runpy.run_path(str(files('mmdet') / '.mim/tools/train.py'), run_name='__main__')
