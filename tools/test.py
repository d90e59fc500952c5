"""Run mmdet's own test.py, with the same arguments, once mmdet_ovext has repaired the stack."""

import sys

from mmdet_ovext.apis.scripts import run_script

if __name__ == '__main__':
    run_script('test', sys.argv[1:])
