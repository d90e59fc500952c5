"""Run mmdet's own test.py, with the same arguments, once mmdet_ovext has repaired the stack."""

import runpy
from importlib.resources import files

import mmdet_ovext  # noqa: F401

if __name__ == '__main__':
    runpy.run_path(str(files('mmdet') / '.mim/tools/test.py'), run_name='__main__')
