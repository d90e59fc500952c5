"""Run any of mmdet's installed scripts, with its own arguments, on the repaired stack."""

import argparse

from mmdet_ovext.apis.scripts import installed_scripts, run_script
from mmdet_ovext.apis.scripts.launcher import find_script


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog='scripts:\n  ' + '\n  '.join(installed_scripts()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument('script', help='such as get_flops, or analysis_tools/get_flops.py')
    parser.add_argument('arguments', nargs=argparse.REMAINDER, help='passed on, --help too')
    args = parser.parse_args()
    try:
        script = find_script(args.script)
    except ValueError as error:
        parser.error(str(error))
    run_script(script, args.arguments)


if __name__ == '__main__':
    main()
