"""check the installation, and name the fix for each problem"""

import argparse
import platform
import sys

PROBLEMS_FOUND = 1  # an exit status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'It uses no network. The exit status is 1 if it finds a problem.'


def run(args: argparse.Namespace) -> int:
    from ..stack import check_requirements, explain_failure

    versions, fixes = check_requirements()
    python = f'{platform.python_version()} on {platform.system()} {platform.machine()}'
    _print_section('Versions', {'Python': f'{python} ({sys.executable})', **versions})
    try:
        from mmdet_ovext.apis.doctor.status import read_status
    except Exception as error:  # a broken stack raises anything, AssertionError included
        fixes |= explain_failure(error)  # after the versions, which may well be the cause
    else:
        status = read_status()
        fixes |= status.fixes
        for title, facts in status.facts.items():
            _print_section(title, facts)

    for problem, fix in fixes.items():
        print(f'Problem: {problem}\n    Fix: {fix}')
    if not fixes:
        print('No problem found.')
    return PROBLEMS_FOUND if fixes else 0


def _print_section(title: str, facts: dict[str, str]) -> None:
    """Print at once, so that the versions are seen even if a library then crashes Python."""
    lines = (f'  {name:<23} {value}' for name, value in facts.items())
    print(title, *lines, '', sep='\n', flush=True)
