"""Time the decoding and writing of video against plain OpenCV, on a small clip and at 1080p.

The sides take turns, and the best of each is shown. CPU time covers all threads, and holds up on a
busy machine. A ratio under 1 means that ours is faster.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import skimage.data
from PIL import Image

from mmdet_ovext.media.video import read_video, write_video

FPS = 25
CLIPS = {(320, 240): 1500, (1920, 1080): 100}  # frames by size
READS = {'stride 1': (1, 0), 'stride 10': (10, 0), 'gap 1 s': (1, 1)}


def make_pictures(size: tuple[int, int]) -> list[Image.Image]:
    """Return a second of a pan across a photo and back, with sensor noise."""
    photo, rng = cv2.resize(skimage.data.coffee(), size), np.random.default_rng(0)
    noise = (rng.integers(0, 4, photo.shape, np.uint8) for _ in range(FPS))
    return [
        Image.fromarray(cv2.add(np.roll(photo, 2 * min(i, FPS - i), axis=1), grain))
        for i, grain in enumerate(noise)
    ]


def make_clip(path: Path, pictures: list[Image.Image]) -> None:
    """Write H.264 with CABAC and B-frames, as cameras do."""
    with av.open(str(path), 'w') as container:
        stream = container.add_stream('libx264', FPS, options=dict(preset='veryfast', g='50'))
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode(None))


def our_read(path: Path, stride: int, gap: float) -> int:
    return sum(1 for _ in read_video(path, stride, gap))


def opencv_read(path: Path, stride: int, gap: float) -> int:
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    count, index, taken = 0, 0, -math.inf
    while capture.grab():
        seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if index % stride == 0 and seconds - taken >= gap - 1e-6:
            count, taken = count + capture.retrieve()[0], seconds
        index += 1
    return count


def our_write(path: Path, pictures: list[Image.Image]) -> None:
    with write_video(path, FPS) as add:
        for picture in pictures:
            add(picture)


def opencv_write(path: Path, pictures: list[Image.Image]) -> None:
    codec = cv2.VideoWriter.fourcc(*'mp4v')
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, FPS, pictures[0].size)
    for picture in pictures:
        writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))
    writer.release()


def compare(name: str, sides: Sequence[Callable], repeats: int) -> None:
    """Print a row of the table, from our side and OpenCV's."""
    best, results = np.full((2, 2), math.inf), set()  # by side: CPU and wall seconds
    for _ in range(repeats):
        for side, run in enumerate(sides):
            start = np.array([time.process_time(), time.perf_counter()])
            results.add(run())
            best[side] = np.minimum(best[side], [time.process_time(), time.perf_counter()] - start)
    if len(results) != 1:
        raise SystemExit(f'{name}: the sides took different numbers of frames: {results}')
    cells = (f'{a:.3f} | {b:.3f} | {a / b:.2f}' for a, b in best.T)
    print(f'| {name} | {" | ".join(cells)} |', flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--repeats', type=int, default=5)
    repeats = parser.parse_args().repeats
    print(f'PyAV {av.__version__}, OpenCV {cv2.__version__}\n')
    print('| Job | CPU s | OpenCV | Ratio | Wall s | OpenCV | Ratio |\n' + '| --- ' * 7 + '|')
    with tempfile.TemporaryDirectory() as folder:
        clip, out = Path(folder, 'clip.mp4'), Path(folder, 'out.mp4')
        for size, count in CLIPS.items():
            pictures, label = make_pictures(size) * (count // FPS), '{} x {}'.format(*size)
            make_clip(clip, pictures)
            for name, options in READS.items():
                reads = [partial(read, clip, *options) for read in (our_read, opencv_read)]
                compare(f'{label}, {name}', reads, repeats)
            writes = [partial(write, out, pictures) for write in (our_write, opencv_write)]
            compare(f'{label}, write', writes, repeats)


if __name__ == '__main__':
    main()
