"""The harness, on a job of a few numbers, with the real script and real processes."""

import re
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
JOB = """
import itertools, time

def add_arguments(parser):
    parser.add_argument('--number', type=int)

def prepare(args, folder):
    (folder / 'number').write_text(str(args.number))

def side(name, seconds):
    def build(args, folder):
        clock = itertools.accumulate(itertools.chain(*((0, s) for s in seconds)))
        def run():
            with open('turns', 'a') as turns:
                turns.write(name)
            print('a library that talks')
            return dict(answer=[int((folder / 'number').read_text())])
        time.perf_counter = lambda: next(clock)
        return run
    return build

ours = side('o', [50, 1, 2, 4])
PEERS = dict(slow=side('p', [50, 3, 4, 4]))

def peer_share(args):
    return 0.5

def check(ours, theirs):
    assert ours['answer'] == theirs['answer'], f"they say {theirs['answer']}"
    return f"both say {ours['answer']}"
"""


@pytest.fixture
def benchmark(run_tool, tmp_path):
    shutil.copytree(ROOT / 'benchmarks', tmp_path / 'benchmarks')
    (tmp_path / 'benchmarks/jobs/toy_job.py').write_text(JOB)
    (tmp_path / 'tools').mkdir()
    script = shutil.copy(ROOT / 'tools/benchmark.py', tmp_path / 'tools')
    return lambda *args: run_tool(script, 'toy-job', '--number=7', *args, cwd=tmp_path, check=False)


def test_sides_take_turns_and_the_warm_up_is_not_counted(benchmark, tmp_path):
    output = benchmark().stdout
    assert (tmp_path / 'turns').read_text() == 'op' * 4
    assert re.search(r'^ours: 2 \(1 to 4\) s, peak 0\.\d\d GB', output, re.M)
    assert 'slow: 8 (6 to 8) s' in output
    assert 'slow / ours: 4.00 (2.00 to 6.00); both say [7]' in output


@pytest.mark.parametrize(
    ('body', 'message'),
    [
        ('return lambda: dict(answer=[8])', 'peer.py and we disagree: they say [8]'),
        ('raise SystemExit(3)', 'peer.py ended with status 3'),
    ],
)
def test_an_outside_peer_that_fails_gets_no_ratio(benchmark, tmp_path, body, message):
    (tmp_path / 'peer.py').write_text(f'def peer(args, folder): {body}')
    result = benchmark(f'--peer=peer.py={sys.executable}')
    assert result.returncode == 1 and message in result.stdout and '/ ours' not in result.stdout


@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('--peer=fast', "neither a script nor one of ['slow']"),
        ('--peer=slow=nowhere/python', 'no interpreter at nowhere/python'),
        ('--rounds=0', '--rounds must be at least 1'),
    ],
)
def test_bad_options_are_named(benchmark, option, message):
    result = benchmark(option)
    assert result.returncode == 2 and message in result.stdout
