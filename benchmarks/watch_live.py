"""Time `ovext watch` on an RTSP stream: from a person's first pixel to the printed event.

The server, MediaMTX from PATH, is killed and restarted halfway. It needs Linux, for the memory.
"""

import argparse
import itertools
import json
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from pathlib import Path

from camera import ENTRY, FPS, SCENE_SECONDS, RtspCamera, add_scene_options, make_scenes


def resident(pid: int) -> int:
    """Return a process's resident memory in megabytes."""
    lines = Path(f'/proc/{pid}/status').read_text().splitlines()
    return next(int(line.split()[1]) // 1000 for line in lines if line.startswith('VmRSS'))


def run(args: argparse.Namespace, folder: Path) -> None:
    scenes = make_scenes(args.clip, tuple(args.size), folder)
    with socket.create_server(('127.0.0.1', 0)) as probe:
        camera = RtspCamera(folder, probe.getsockname()[1], scenes['empty'])
    camera.start()
    command = [sys.executable, '-m', 'ovext', 'watch', camera.url, '--classes', 'person']
    command += ['--model', args.model, '--out', str(folder / 'out')]
    watcher = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    events: list[tuple[float, dict]] = []
    lines = ((time.monotonic(), json.loads(line)) for line in watcher.stdout or ())
    reader = threading.Thread(target=lambda: deque(map(events.append, lines), 0))
    reader.start()
    entries: list[tuple[float, int]] = []
    try:
        while watcher.poll() is None and not (folder / 'out/visits').exists():
            deque(camera.play(scenes['empty']), 0)
        began, restarted = time.monotonic(), 0.0
        # Pauses of 13 and 23 s put the idle looks at different times before an entry.
        for name in itertools.cycle(['empty', 'visit', 'empty', 'empty', 'visit']):
            for number in camera.play(scenes[name]):
                if name == 'visit' and number == ENTRY * FPS:
                    entries.append((time.monotonic(), resident(watcher.pid)))
            if name == 'visit' and time.monotonic() - began > 60 * args.minutes:
                break
            if name == 'visit' and not restarted and time.monotonic() - began > 30 * args.minutes:
                camera.kill()
                time.sleep(5)
                camera.start()
                restarted = time.monotonic()
    finally:
        watcher.send_signal(signal.SIGINT)
        reader.join()
        camera.kill()
    report(events, entries, began, restarted)


def report(
    events: list[tuple[float, dict]], entries: list[tuple[float, int]], began: float, restart: float
) -> None:
    starts, delays = [when for when, event in events if event['event'] == 'start'], []
    print('Entry at, s | Delay, s | Starts | Memory, MB')
    for entry, memory in entries:
        own = [when - entry for when in starts if 0 <= when - entry < SCENE_SECONDS]
        delays += own[:1]
        delay = f'{own[0]:8.2f}' if own else '  missed'
        print(f'{entry - began:11.0f} | {delay} | {len(own):6} | {memory:10}')
    print(f'Visits: {len(entries)}, found: {len(delays)}, starts in all: {len(starts)}')
    if delays:
        print(f'Delay: median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s')
    for when, event in events:
        if 'message' in event:
            print(f'{when - restart:+.1f} s from the restart: {event["event"]}: {event["message"]}')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_scene_options(parser)
    parser.add_argument('--minutes', type=float, default=10)
    with tempfile.TemporaryDirectory() as folder:
        run(parser.parse_args(), Path(folder))


if __name__ == '__main__':
    main()
