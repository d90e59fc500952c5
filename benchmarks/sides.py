"""One side of a comparison: a warm process that runs a job's function when it is told to."""

import argparse
import json
import os
import resource
import runpy
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

_LIBRARIES = ('mmdet_ovext', 'mmdet', 'transformers', 'torch')


class Side:
    """Starts ``command``, which must end up in :func:`serve`, and waits until it is ready."""

    def __init__(self, name: str, command: list[str]) -> None:
        self.name = name
        self.times: list[float] = []
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._reply()

    def ask(self, request: str) -> Any:
        """``'run'`` gives seconds; ``'describe'``, memory and versions; a path gets the result."""
        print(request, file=self._process.stdin, flush=True)
        return self._reply()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _reply(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f'{self.name} ended with status {self._process.wait()}')
        return json.loads(line)


def serve(job: ModuleType, name: str, args: argparse.Namespace, folder: Path) -> None:
    """Build one side of a job, and answer :class:`Side` on the standard streams."""
    replies = os.fdopen(os.dup(1), 'w', buffering=1)
    os.dup2(2, 1)  # what libraries print must not pass for a reply
    build = dict(job.PEERS, ours=job.ours).get(name) or runpy.run_path(name)['peer']
    run = build(args, folder)
    print('null', file=replies)
    result: dict = {}
    for request in map(str.strip, sys.stdin):
        reply: Any = None
        if request == 'run':
            result.clear()
            start = time.perf_counter()
            result.update(run())
            if cuda := _cuda():
                cuda.synchronize()
            reply = time.perf_counter() - start
        elif request == 'describe':
            reply = _describe()
        else:
            np.savez(request, **{key: _array(value) for key, value in result.items()})
        print(json.dumps(reply), file=replies)


def _cuda() -> Any:
    torch = sys.modules.get('torch')
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def _array(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, 'detach') else np.asarray(value)


def _describe() -> dict:
    loaded = [sys.modules[name] for name in _LIBRARIES if name in sys.modules]
    notes = [f'{module.__name__} {getattr(module, "__version__", "")}'.strip() for module in loaded]
    if 'torch' in sys.modules:
        notes.append(f'{sys.modules["torch"].get_num_threads()} threads')
    if cuda := _cuda():
        notes.append(f'{cuda.max_memory_allocated() / 1e9:.2f} GB on {cuda.get_device_name()}')
    users = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(user).ru_maxrss for user in users)
    return dict(peak_bytes=peak * (1 if sys.platform == 'darwin' else 1024), notes=notes)
