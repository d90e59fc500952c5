"""Watch several sources on one model, and give their events as they happen."""

import itertools
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...events import check_zones
from ...formats import FilePath
from ...media.addresses import Address, parse_address
from ...media.footage import list_files
from ...media.video import is_video
from ...prompts import Classes
from ...storage import WriteError
from ..inference.defaults import model_options
from ..inference.inferencer import OVInferencer
from ..inference.request import make_request
from .cameras import Camera, FileCamera, LiveCamera, Shared
from .outputs import MAX_DISK, Outputs

logger = logging.getLogger(__name__)

Source = FilePath | int

MAX_LIVE = 64
POLL = 0.02  # seconds
GIVE_UP = 10  # seconds, after which it is an error that no source has given a frame


def watch(
    sources: Source | Iterable[Source],
    classes: Classes | None = None,
    out_dir: FilePath = 'outputs/watch',
    *,
    zones: Iterable[Any] | None = None,
    per_class: bool | None = None,
    ignore: Classes | None = None,
    taught: FilePath | None = None,
    min_object: float | None = None,
    score_thr: float | None = None,
    calibration: FilePath | None = None,
    max_disk: float = MAX_DISK,
    stop: threading.Event | None = None,
    **options: Any,
) -> Generator[dict, None, None]:
    """Check the arguments and load the model, then return a generator of events.

    Each event is in ``out_dir/events.jsonl`` before it is yielded. However the generator ends,
    open visits get their end in that file.

    Args:
        sources: URLs of streams, devices, videos, and folders of videos. Videos are read one after
            another, beside the live sources.
        classes: As for a call of :class:`OVInferencer`.
        out_dir: Receives the events, pictures and clips, after those of earlier runs.
        zones: Polygons, each a sequence of (x, y) fractions of the width and height. An object
            counts while the bottom centre of its box is in one. By default the calibration's.
        per_class: As for a call of :class:`OVInferencer`.
        ignore: Likewise.
        taught: Likewise.
        min_object: Likewise, but only tiles with motion are looked at.
        score_thr: A box above this starts a visit. By default the model's own.
        calibration: As for a call of :class:`OVInferencer`.
        max_disk: Megabytes that ``out_dir`` may take. The oldest pictures and clips make room.
        stop: Set it, from another thread or a signal handler, to end the run.
        **options: The arguments of :class:`OVInferencer`, by default those of the calibration.

    Raises:
        ValueError: If an argument is unusable or, from the generator, if no source ever connects.
        OSError: If a file is missing or, from the generator, if an event cannot be written.
    """
    addresses, videos = _sort_sources(sources)
    request = make_request(
        classes,
        per_class,
        score_thr,
        ignore=ignore,
        taught=taught,
        min_object=min_object,
        calibration=calibration,
    )
    polygons = check_zones(zones)
    if request.calibration:
        polygons = request.calibration.checked_zones(polygons)
    options = model_options(request, **options)
    class_file = classes if isinstance(classes, os.PathLike) else None
    outputs = Outputs(Path(out_dir), max_disk, [*videos, class_file, calibration, taught])
    inferencer = OVInferencer(**options)
    request = inferencer.accept(request)
    inferencer.check_tiles(videos, request)
    shared = Shared(
        inferencer, request, polygons, outputs, ThreadPoolExecutor(1), itertools.count(1)
    )
    return _run(addresses, videos, shared, stop or threading.Event())


def _sort_sources(sources: Source | Iterable[Source]) -> tuple[list[Address], list[Path]]:
    """Return the live sources, each under a name of its own, and the videos."""
    given = [sources] if isinstance(sources, str | os.PathLike | int) else list(sources)
    parsed = [(source, parse_address(source)) for source in given]
    addresses, names = [], Counter[str]()
    for address in dict.fromkeys(address for _, address in parsed if address):
        names[name := address.name] += 1
        addresses.append(
            replace(address, name=f'{name} #{names[name]}') if names[name] > 1 else address
        )
    if len(addresses) > MAX_LIVE:
        raise ValueError(f'one run takes {MAX_LIVE} live sources, got {len(addresses)}')
    paths = [source for source, address in parsed if not (address or isinstance(source, int))]
    files = list_files(paths).files
    videos = [file for file in files if is_video(file) or file.is_dir()]  # one that is locked
    if not (addresses or videos):
        raise ValueError('there is no stream, device or video to watch. For photos, use detect')
    if others := len(files) - len(videos):
        logger.warning('Passed over %d files that are no videos. For photos, use detect.', others)
    return addresses, videos


def _run(
    addresses: Sequence[Address], videos: Sequence[Path], shared: Shared, stop: threading.Event
) -> Generator[dict, None, None]:
    cameras: list[Camera] = []
    with shared.outputs as outputs, shared.encoder:
        try:
            cameras += (LiveCamera(address, shared) for address in addresses)
            yield from map(outputs.record, _take_turns(cameras, videos, shared, stop))
        except (GeneratorExit, WriteError):
            raise
        except BaseException:  # such as Ctrl-C: the caller still gets the ends
            yield from map(outputs.record, _close(cameras))
            raise
        else:
            yield from map(outputs.record, _close(cameras))
        finally:
            last = list(_close(cameras))
            try:
                for event in last:
                    outputs.record(event)
            except WriteError:
                logger.warning('The ends of open visits could not be written.')


def _take_turns(
    cameras: list[Camera], videos: Sequence[Path], shared: Shared, stop: threading.Event
) -> Iterator[dict]:
    """Give each source one frame's turn, round and round. ``cameras`` holds those that are open."""
    live = [camera for camera in cameras if isinstance(camera, LiveCamera)]
    waiting = iter(videos)
    while not stop.is_set():
        if not any(isinstance(x, FileCamera) for x in cameras) and (path := next(waiting, None)):
            cameras.append(FileCamera(path, shared))
        if not cameras:
            return
        busy = False
        for camera in list(cameras):
            busy |= not stop.is_set() and camera.step()
            yield from camera.events()
            if camera.ended:
                cameras.remove(camera)
        if not busy:
            _check_connected(live)
            time.sleep(POLL)


def _check_connected(live: Sequence[LiveCamera]) -> None:
    if live and all(
        x.failure and not x.source.connected and x.source.seconds > GIVE_UP for x in live
    ):
        causes = '; '.join(f'{camera.name}: {camera.failure}' for camera in live)
        raise ValueError(f'{causes}. Check the address, and that the camera is on')


def _close(cameras: Sequence[Camera]) -> Iterator[dict]:
    for camera in cameras:
        camera.close()
        yield from camera.events()
