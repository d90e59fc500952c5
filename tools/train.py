"""Run mmdet's own train.py, with the same arguments, once mmdet_ovext has repaired the stack.

A bare ``--resume`` goes on from the work folder's last checkpoint. If there is none yet, the run
starts as it would without the option, where mmdet's script would drop ``load_from``.
"""

import importlib.util
from argparse import Namespace
from importlib.resources import files
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdet_ovext.checkpoints import latest_checkpoint


def work_dir(args: Namespace) -> str | Path:
    """Return the work folder that mmdet's script chooses."""
    if args.work_dir is not None:
        return args.work_dir
    config = Config.fromfile(args.config)
    config.merge_from_dict(args.cfg_options or {})
    return config.get('work_dir') or Path('work_dirs', Path(args.config).stem)


def main() -> None:
    spec: Any = importlib.util.spec_from_file_location(
        'mmdet_train', str(files('mmdet') / '.mim/tools/train.py')
    )
    script: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    args = script.parse_args()
    if args.resume == 'auto':
        args.resume = latest_checkpoint(work_dir(args))
        args.cfg_options = dict(args.cfg_options or {}, resume=args.resume is not None)
    script.parse_args = lambda: args
    script.main()


if __name__ == '__main__':
    main()
