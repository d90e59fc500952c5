"""Real kills and real write errors, in forks of this warm process."""

import os
import random
import resource
import signal
import sys
import traceback
from pathlib import Path

import pytest
import torch

from mmdet_ovext.apis import benchmark
from mmdet_ovext.apis.inference import probing
from mmdet_ovext.storage import atomic, journal

pytestmark = pytest.mark.filterwarnings('ignore:.*use of fork:DeprecationWarning')

WATCHED = {module.__file__ for module in (benchmark, probing, journal, atomic)}


def in_fork(work):
    """Return the exit status of ``work``, or minus the signal that ended it."""
    if not (child := os.fork()):
        status = 70
        try:
            torch.set_num_threads(1)  # the parent's threads do not come along
            status = work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def die_after(lines, start):
    """Kill this process once it has run so many watched lines from the call of ``start`` on."""
    started = False

    def count(frame, event, arg):
        nonlocal lines
        lines -= event == 'line'
        if lines <= 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    def on_call(frame, event, arg):
        nonlocal started
        started = started or frame.f_code.co_name == start
        return count if started and frame.f_code.co_filename in WATCHED else None

    sys.settrace(on_call)


def contents(folder):
    return {name: Path(folder, name).read_bytes() for name in benchmark.OUTPUTS}


@pytest.fixture
def command(ovext, toy, data, tmp_path):
    model = toy(**{'model.log': str(tmp_path / 'log')})
    return lambda *more: ovext(
        'benchmark', '--model', model, *data.options, '--resamples', '20', *more
    )


def test_twenty_kills_lose_and_repeat_nothing(command, tmp_path):
    assert command('--out', 'calm') == 0
    log, rng = tmp_path / 'log', random.Random(0)
    photos = log.read_text().split()
    log.write_text('')

    def killed(lines, start):
        die_after(lines, start)
        return command('--out', 'rough')

    # The first photo is answered after the checks, and the outputs are written at the very end.
    points = [(rng.randrange(1, 30), '_open') for _ in range(2)]
    points += [(rng.randrange(1, 110), '_read_photo') for _ in range(15)]
    points += [(rng.randrange(1, 30), start) for start in ('atomic_write', *['write_together'] * 2)]
    answered = []
    for lines, start in points:
        assert in_fork(lambda lines=lines, start=start: killed(lines, start)) == -signal.SIGKILL
        now = log.read_text().split()
        log.write_text('')
        if answered and now[:1] == answered[-1:]:  # the photo in hand when the kill came
            now.pop(0)
        answered += now
        for file in (tmp_path / 'rough').glob('[!.]*.*'):
            assert file.read_bytes() == (tmp_path / 'calm' / file.name).read_bytes()
    assert answered == photos

    assert command('--out', 'rough') == 0
    assert log.read_text() == '' and contents('rough') == contents('calm')


def test_full_disk_is_a_clear_error_and_leaves_earlier_results(command, tmp_path, capfd):
    def cramped(limit, *more):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        status = command(*more)
        sys.stderr.flush()
        return status

    assert command('--out', 'calm') == 0
    assert in_fork(lambda: cramped(150_000, '--out', 'out')) == 2
    assert 'colors.journal: cannot be written' in capfd.readouterr().err
    (log := tmp_path / 'log').write_text('')
    assert command('--out', 'out') == 0
    assert 0 < len(log.read_text().split()) < 24 and contents('out') == contents('calm')

    limit = len(contents('out')['scatter.png']) - 1
    assert in_fork(lambda: cramped(limit, '--out', 'out')) == 2
    assert 'scatter.png: cannot be written' in capfd.readouterr().err
    assert contents('out') == contents('calm')
