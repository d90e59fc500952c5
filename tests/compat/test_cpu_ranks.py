"""How a CPU rank exits, with the races that are rare in real runs made certain."""

import re
import sys

import pytest

# Forks its ranks, so that all share one import. In both cases rank 0 exits with a collective
# still in a gloo thread, which then holds the last reference to its tensor.
RANKS = """
import atexit, gc, os, signal, sys, time
import mmdet_ovext, torch
from mmengine.dist import init_dist
from mmengine.model import MMDistributedDataParallel

def report_threads():
    deadline = time.monotonic() + 20  # the kernel lists a joined thread for a moment longer
    while len(os.listdir('/proc/self/task')) > 1 and time.monotonic() < deadline:
        time.sleep(0.01)
    print('threads:', len(os.listdir('/proc/self/task')), flush=True)

def start(rank, crash):
    global model  # still in use at exit
    if pid := os.fork():
        return pid
    signal.alarm(200)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE='2')
    atexit.register(report_threads)  # registered first, so it runs last
    mmdet_ovext.compat.cpu_ranks.EXIT_SECONDS = 0.2 if crash else 150
    init_dist('pytorch')
    model = MMDistributedDataParallel(torch.nn.Linear(2, 2), device_ids=[rank])
    model(torch.ones(2)).sum().backward()
    if rank == 0:
        torch.distributed.all_reduce(torch.ones(2), async_op=True)
        if crash:
            print('last words')
            raise RuntimeError('a crash')
    elif crash:
        signal.pause()
    else:
        time.sleep(0.5)
        torch.distributed.all_reduce(torch.ones(2))
    sys.exit()

def status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

os.environ['MASTER_PORT'] = os.environ['PORT']
gc.freeze()  # spares each rank a walk over the imports
print('statuses:', *map(status, [start(0, False), start(1, False)]), flush=True)
crashing, stalled = start(0, True), start(1, True)
print('crash status:', status(crashing))
os.kill(stalled, signal.SIGKILL)
status(stalled)
"""

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='counts threads in /proc')


@pytest.fixture(scope='module')
def output(run_tool, tmp_path_factory):
    script = tmp_path_factory.mktemp('ranks') / 'ranks.py'
    script.write_text(RANKS)
    return run_tool(script, env=dict(PYTHONUNBUFFERED='')).stdout


def test_no_thread_is_left_when_the_interpreter_shuts_down(output):
    reports = re.findall(r'(?:threads|statuses): .*', output)
    assert reports[:3] == ['threads: 1', 'threads: 1', 'statuses: 0 0'], output


def test_a_crash_does_not_wait_for_a_stalled_peer_or_lose_its_output(output):
    assert 'crash status: 1\n' in output, output
    assert 'last words' in output and 'RuntimeError: a crash' in output
