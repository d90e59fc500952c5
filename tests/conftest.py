import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import mmdet_ovext  # noqa: F401  (mmdet does not import on every stack without it)

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope='session')
def shared():
    """The folder of real photos and annotations, which is not part of the repository."""
    data = Path(os.environ.get('OVEXT_SHARED', ROOT.parent / 'shared')).resolve() / 'data'
    if not data.is_dir():
        pytest.skip(f'no test data in {data}: set OVEXT_SHARED')
    return data


def _free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return probe.getsockname()[1]


@pytest.fixture(scope='session')
def run_tool(tmp_path_factory):
    """Run a script of tools/ on the CPU, as ``run_tool('dist_train.sh', config, 2)``.

    Returns the finished process, with both output streams in ``stdout``. Unless ``check=False``,
    a non-zero exit fails the test. ``env`` adds variables; an absolute path runs another script.
    """

    def run(script, *args, check=True, env=None, cwd=None, timeout=600):
        path = ROOT / 'tools' / script
        command = ['bash' if path.suffix == '.sh' else sys.executable, path, *args]
        variables = {
            'PYTHON': sys.executable,
            'MASTER_ADDR': '127.0.0.1',
            'PORT': _free_port(),
            'GLOO_SOCKET_IFNAME': socket.if_indextoname(1),  # the loopback interface
            'CUDA_VISIBLE_DEVICES': '',
            'OMP_NUM_THREADS': 1,
            **(env or {}),
        }
        with subprocess.Popen(
            [str(part) for part in command],
            cwd=cwd or tmp_path_factory.mktemp('cwd'),
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                output, _ = process.communicate(timeout=timeout)
            finally:
                process.send_signal(signal.SIGTERM)  # unlike a kill, lets torchrun end its ranks
        if check and process.returncode:
            pytest.fail(f'{script} exited with {process.returncode}:\n{output[-6000:]}')
        return subprocess.CompletedProcess(command, process.returncode, output)

    return run
