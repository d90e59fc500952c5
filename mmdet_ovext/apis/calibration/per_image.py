"""A threshold for the share of empty images that get any box."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from ...evaluation.alarm_rate import alarm_threshold, images_needed, lowest_rate, round_up
from ...evaluation.bursts import fit_frames
from ...formats.calibration import encode_views
from ...formats.detection_files import Box
from ...formats.thresholds import with_margin
from ...media.exif import capture_time
from ...media.footage import count_images
from ...media.video import Frame
from ...media.views import SCENE_LENGTH, Scenes
from ...storage import Journal
from ..inference.boxes import to_boxes
from ..inference.empty_images import EmptyImages, check_gap
from ..inference.inferencer import OVInferencer
from ..inference.loop import ImageLoop, Task
from ..inference.request import Request
from ..promise import describe_duration
from .suspects import Suspects


class PerImage:
    """Calibration for ``alarm_rate``.

    Attributes:
        promise: The first fields of the file.
        settings: What the journal's entries depend on, besides the model and the request.
    """

    def __init__(self, alarm_rate: float, frame_gap: float) -> None:
        check_gap(frame_gap)
        self.rate, self.gap = float(alarm_rate), float(frame_gap)  # JSON takes no NumPy number
        self.needed = images_needed(self.rate)
        self.promise: dict = dict(alarm_rate=self.rate)
        self.settings: dict = {}

    def check(self, files: Sequence[Path], learned: Collection[str]) -> None:
        """Refuse too few scenes. That needs no model."""
        images, scenes = EmptyImages(files, self.gap, learned), Scenes()
        if not any(scenes.count >= self.needed for _ in _in_scenes(images, scenes)):
            images.report_unreadable()
            raise ValueError(self._too_few(scenes.count, images.counts))

    def fit(
        self,
        files: Sequence[Path],
        inferencer: OVInferencer,
        request: Request,
        journal: Journal,
        suspects: Suspects,
    ) -> tuple[float, dict]:
        """Run the model, and return the threshold and the fields that say what it rests on."""

        def ask(image: tuple[Path, Frame, int]) -> bytes:
            found = inferencer.predict(image[1], request).pred_instances
            return json.dumps(next(iter(to_boxes(found[:1])), None)).encode()

        learned = request.taught.seen if request.taught else ()
        images, scenes = EmptyImages(files, self.gap, learned), Scenes()
        scores, scene_scores = list[float](), defaultdict[int, float](float)
        with ImageLoop(journal, partial(count_images, files, gap=self.gap)) as loop:
            for (_, (path, frame, scene)), answer in loop.run(_in_scenes(images, scenes), ask):
                box = Box(*row) if (row := json.loads(answer)) else None
                scores.append(box.score if box else 0.0)
                scene_scores[scene] = max(scene_scores[scene], scores[-1])
                if box:
                    suspects.add(scene, box, path, frame)
        images.report_unreadable()
        if scenes.count < self.needed:  # files have changed since they were counted
            raise ValueError(self._too_few(scenes.count, images.counts))

        fields: dict = dict(scenes=scenes.count)
        if scenes.is_series:
            threshold, _, burst, supported = fit_frames(scores, scenes.count, self.rate)
            fields.update(burst=round(burst, 1), supported=supported and round_up(supported))
        else:
            threshold = with_margin(alarm_threshold(list(scene_scores.values()), self.rate))
        return threshold, dict(
            fields,
            images=dict(images.counts, alarms=sum(score > threshold for score in scores)),
            frame_gap=self.gap,
            unreadable=images.unreadable,
            views=encode_views(scenes.views),
        )

    def _too_few(self, scenes: int, counts: dict) -> str:
        notes = [
            f'an alarm rate of {self.rate:g} needs at least {self.needed:,} different empty '
            f'images, and there are {scenes:,}'
        ]
        if counts['duplicates']:
            notes.append(f'{counts["duplicates"]:,} more repeat one of those')
        if alike := counts['photos'] + counts['frames'] - scenes:
            notes.append(
                f'{alike:,} more show the same still scene or burst, which counts once in '
                f'{describe_duration(SCENE_LENGTH.total_seconds())}'
            )
            if counts['photos']:
                notes[-1] += ', and just once in photos without an EXIF capture time'
        if counts.get('taught'):
            notes.append(f'{counts["taught"]:,} more were used to teach the model')
        if counts['frames']:
            notes.append(f'a video gives one every {self.gap:g} s (--frame-gap)')
        advice = [f'add {self.needed - scenes:,} more']
        if scenes:
            advice.append(f'allow a rate of {round_up(lowest_rate(scenes)):g}')
        if alike and counts['frames']:
            advice.append('give --alarms-per-day instead')
        return f'{"; ".join(notes)}: {", or ".join(advice)}'


def _in_scenes(images: EmptyImages, scenes: Scenes) -> Iterator[Task]:
    """Add its scene to each picture. Videos are taken to follow one another without a break."""
    video, began, now = None, datetime.min, datetime.min
    for key, (path, frame) in images:
        if frame.index is None:
            scene = scenes.add(frame.image, capture_time(path), photo=True)
        else:
            video, began = path, began if path == video else now
            scene = scenes.add(frame.image, now := began + timedelta(seconds=max(frame.seconds, 0)))
        yield Task(key, (path, frame, scene))
