"""The ``ovext`` command: finds its subcommands, and turns bad input into one line of error."""

import argparse
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import commands
from .console import FAILED, INTERRUPTED, console


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r'(\w+://|[^\s:]+:\S*@).*', '...', message)  # a URL may hold a password
        self.exit(FAILED, f'{self.prog}: error: {message} (see {self.prog} --help)\n')


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    args = build_parser().parse_args(argv)
    os.environ.setdefault('OPENCV_LOG_LEVEL', 'ERROR')  # its warning on a bad video misleads
    with console():
        try:
            return args.run(args)
        except (ValueError, OSError) as error:
            message = ' '.join(line.strip() for line in str(error).splitlines())
            message = re.sub(r'(?<=:/)(/?)[^\s/:]+:\S*@', r'\1', message)  # a URL's login
            print(f'ovext {args.command}: error: {message}', file=sys.stderr)
            return FAILED
        except KeyboardInterrupt:
            return INTERRUPTED


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the command, with a subcommand for each module in ``commands``."""
    parser = _Parser(
        prog='ovext', description='Open-vocabulary detection, and how far to trust it.'
    )
    choices = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f'{commands.__name__}.{found.name}')
        name, summary = found.name.replace('_', '-'), module.__doc__
        command = choices.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
