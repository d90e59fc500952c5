"""Time a job against its peers: the same inputs, in turns, each side in a warm process."""

import argparse
import importlib
import os
import pkgutil
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from types import ModuleType

import numpy as np

from . import jobs
from .sides import Side, serve

SCRIPT = Path(__file__).resolve().parents[1] / 'tools' / 'benchmark.py'


def main(argv: list[str]) -> None:
    job, args = parse(argv)
    if args.side == 'prepare':
        job.prepare(args, args.folder)
    elif args.side:
        serve(job, args.side, args, args.folder)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(job, args, argv, Path(folder))


def parse(argv: list[str]) -> tuple[ModuleType, argparse.Namespace]:
    """Import only the job that is named, and read its options."""
    found = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
    names = [name.replace('_', '-') for name in found if not name.startswith('_')]
    chooser = argparse.ArgumentParser(description=__doc__, epilog='JOB --help lists the options.')
    chooser.add_argument('job', choices=names)
    name = chooser.parse_args(argv[:1]).job
    job = importlib.import_module(f'{jobs.__name__}.{name.replace("-", "_")}')

    parser = argparse.ArgumentParser(f'benchmark.py {name}', description=job.__doc__)
    parser.add_argument(
        '--peer',
        action='append',
        metavar='NAME[=PYTHON]',
        help=f'{", ".join([*job.PEERS, "a script"])}; with the interpreter to run it. Repeatable.',
    )
    parser.add_argument('--rounds', type=int, default=3, help='timed runs of each side')
    parser.add_argument('--warmup', type=int, default=1, help='untimed runs before them')
    parser.add_argument('--side', help=argparse.SUPPRESS)
    parser.add_argument('--folder', type=Path, help=argparse.SUPPRESS)
    if hasattr(job, 'add_arguments'):
        job.add_arguments(parser)
    args = parser.parse_args(argv[1:])
    if args.rounds < 1 or args.warmup < 0:
        parser.error('--rounds must be at least 1, and --warmup at least 0')
    args.peer = [peer.partition('=')[::2] for peer in args.peer or list(job.PEERS)[:1]]
    if not args.peer:
        parser.error("this job's peer is outside the repository: give its script with --peer")
    for peer, python in args.peer:
        if peer not in job.PEERS and not Path(peer).is_file():
            parser.error(f'peer {peer!r} is neither a script nor one of {list(job.PEERS)}')
        if python and not Path(python).is_file():
            parser.error(f'no interpreter at {python}')
    return job, args


def compare(job: ModuleType, args: argparse.Namespace, argv: list[str], folder: Path) -> None:
    def command(side: str, python: str = '') -> list[str]:
        return [
            python or sys.executable,
            str(SCRIPT),
            *argv,
            f'--side={side}',
            f'--folder={folder}',
        ]

    if hasattr(job, 'prepare') and subprocess.run(command('prepare'), stdout=2).returncode:
        raise SystemExit('the inputs could not be prepared')
    share = job.peer_share(args) if hasattr(job, 'peer_share') else 1
    with ExitStack() as stack:
        ours, *peers = sides = [
            stack.enter_context(closing(Side(name, command(name, python))))
            for name, python in [('ours', ''), *args.peer]
        ]
        for index in range(-args.warmup, args.rounds):
            for side in sides:
                seconds = side.ask('run') / (1 if side is ours else share)
                if index >= 0:
                    side.times.append(seconds)
            if index == -args.warmup:
                agreements = [agreement(job, ours, peer, folder) for peer in peers]

        print(f'{" ".join(argv)}\n{hardware()}; median (range) of {args.rounds} rounds')
        if share != 1:
            print(f'A peer did {share:.1%} of the work, and its time is scaled to the whole.')
        for side in sides:
            about = side.ask('describe')
            print(
                f'{side.name}: {spread(side.times, ".4g")} s, '
                f'peak {about["peak_bytes"] / 1e9:.2f} GB [{", ".join(about["notes"])}]'
            )
        for peer, words in zip(peers, agreements, strict=True):
            ratios = [theirs / mine for theirs, mine in zip(peer.times, ours.times, strict=True)]
            print(f'{peer.name} / ours: {spread(ratios, ".2f")}; {words}')


def agreement(job: ModuleType, ours: Side, peer: Side, folder: Path) -> str:
    """Compare the results of two sides' last runs. No ratio is printed if they differ."""
    results, path = [], folder / 'result.npz'
    for side in (ours, peer):
        side.ask(str(path))
        with np.load(path) as arrays:
            results.append(dict(arrays))
    try:
        return job.check(*results)
    except AssertionError as error:
        raise SystemExit(f'{peer.name} and we disagree: {error}') from error


def spread(values: list[float], style: str) -> str:
    return f'{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})'


def hardware() -> str:
    if sys.platform != 'linux':
        return f'{platform.processor()}, {os.cpu_count()} cores'
    info = Path('/proc/cpuinfo').read_text()
    model = re.findall(r'model name\s*: (.*)', info)[:1] or [platform.machine()]
    flags = [
        flag for flag in ('avx2', 'avx512f', 'avx512_bf16', 'amx_bf16') if flag in info.split()
    ]
    return ', '.join([*model, *flags, f'{len(os.sched_getaffinity(0))} cores'])
