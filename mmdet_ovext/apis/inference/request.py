"""What a model is asked for in every image: checked once, then passed on as one frozen value."""

import math
import reprlib
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Real

from ...formats import FilePath
from ...formats.calibration import Calibration, read_calibration
from ...formats.taught import Taught, read_taught
from ...prompts import Classes, class_names, plain_name

MIN_OBJECT = 4  # pixels


@dataclass(frozen=True)
class Request:
    """Make one with :func:`make_request`, then have ``OVInferencer.accept`` complete it.

    Attributes:
        names: The classes, in the caller's order and spelling.
        per_class: Ask for each class in a prompt of its own.
        score_thr: Boxes must score above this. None stands for the model's default.
        one_box: Give an object one box, under its best name.
        ignore: Names that take boxes from the classes, and are never reported.
        taught: Adjusts the names that it has.
        min_object: Tile the image, so that the model sees objects of this many pixels.
        calibration: Where the threshold comes from, if it was calibrated.
        rest_thr: All boxes but an image's best must also score above this. A calibration promises
            a rate of images with any box, and its threshold can be too low to count objects by.
    """

    names: tuple[str, ...]
    per_class: bool = False
    score_thr: float | None = None
    one_box: bool = False
    ignore: tuple[str, ...] = ()
    taught: Taught | None = None
    min_object: int | None = None
    calibration: Calibration | None = None
    rest_thr: float | None = None

    @property
    def prompt(self) -> tuple[str, ...]:
        """The classes, then the ignored names. Order can change scores, so a calibration's."""
        if self.calibration:
            return (*self.calibration.classes, *self.calibration.ignore)
        return (*self.names, *self.ignore)

    @property
    def labels(self) -> list[int]:
        """The index in ``names`` of each class of ``prompt``."""
        labels = {plain_name(name): label for label, name in enumerate(self.names)}
        return [labels[plain_name(name)] for name in self.prompt[: len(self.names)]]

    @property
    def sample_fields(self) -> dict:
        """What the detector reads of it, besides the prompt, as a sample's metainfo."""
        best_name = self.calibration.best_name if self.calibration else self.one_box
        fields: dict = dict(best_name=best_name)
        return dict(fields, taught=self.taught.lessons) if self.taught else fields

    @property
    def extras(self) -> dict:
        """The ignored names, the taught file's hash and the object size, if given, as JSON."""
        taught = self.taught and self.taught.digest
        given = dict(ignore=list(self.ignore), taught=taught, min_object=self.min_object)
        return {key: value for key, value in given.items() if value}

    @property
    def settings(self) -> dict:
        """All that the boxes depend on, as the JSON values that a journal stores."""
        return dict(
            classes=self.names,
            per_class=self.per_class,
            score_thr=self.calibration.saved_thr if self.calibration else self.score_thr,
            calibrated_classes=self.calibration.classes if self.calibration else None,
            one_box=self.one_box,
            **self.extras,
        )

    def as_begun(self, settings: dict) -> 'Request':
        """Follow a journal's settings. One of 0.3.0 lacks ``one_box``, and is finished without."""
        return replace(self, one_box=settings.get('one_box', False))

    def num_kept(self, scores: Sequence[float]) -> int:
        """Count the boxes that pass the thresholds, given their falling scores."""
        assert self.score_thr is not None
        bar = self.score_thr if self.rest_thr is None else self.rest_thr
        return sum(score > (bar if rank else self.score_thr) for rank, score in enumerate(scores))


def make_request(
    classes: Classes | None = None,
    per_class: bool | None = None,
    score_thr: float | None = None,
    *,
    ignore: Classes | None = None,
    taught: FilePath | None = None,
    min_object: float | None = None,
    calibration: FilePath | None = None,
) -> Request:
    """Check all that needs no model. The arguments are those of a call of ``OVInferencer``."""
    if score_thr is not None and not 0 <= score_thr <= 1:  # a percentage, say, or NaN
        raise ValueError(f'the score threshold must be between 0 and 1, got {score_thr}')
    if score_thr is not None and calibration is not None:
        raise ValueError('give a score threshold or a calibration, not both')
    if min_object is not None and not (
        isinstance(min_object, Real) and MIN_OBJECT <= float(min_object) < math.inf
    ):
        raise ValueError(f'min_object must be {MIN_OBJECT} pixels or more, got {min_object!r}')

    names = None if classes is None else class_names(classes)
    rivals = (
        None
        if ignore is None
        else ()
        if isinstance(ignore, Sized) and not len(ignore)
        else class_names(ignore)
    )
    saved = None if calibration is None else read_calibration(calibration)
    if saved:
        names, rivals = names or saved.classes, saved.ignore if rivals is None else rivals
        per_class = saved.per_class if per_class is None else per_class
        taught, min_object = taught or saved.taught_file(), min_object or saved.min_object
    lessons = None if taught is None else read_taught(taught)
    request = Request(
        names=names or _taught_names(lessons, rivals or ()),
        per_class=bool(per_class),
        score_thr=None if score_thr is None else float(score_thr),
        one_box=not per_class,
        ignore=rivals or (),
        taught=lessons,
        min_object=None if min_object is None else round(min_object),
    )
    _check_names(request)
    if not saved:
        return request
    saved.check_request(request.names, request.per_class, request.extras)
    return replace(request, score_thr=saved.score_thr, calibration=saved)


def _taught_names(taught: Taught | None, ignore: Sequence[str]) -> tuple[str, ...]:
    ignored = set(map(plain_name, ignore))
    if names := tuple(x for x in (taught.names if taught else ()) if plain_name(x) not in ignored):
        return names
    raise ValueError(
        'no classes were given: give --classes, --classes-file, or a --calibration or --taught '
        'file that has them'
    )


def _check_names(request: Request) -> None:
    classes = set(map(plain_name, request.names))
    for name in request.ignore:
        if plain_name(name) in classes:
            raise ValueError(f'{name!r} is both a class and ignored: give it as only one of them')
    if request.taught and request.taught.lessons.keys().isdisjoint(map(plain_name, request.prompt)):
        raise ValueError(
            f'{request.taught.path} teaches {reprlib.repr(list(request.taught.names))}, and none '
            'of those is asked for'
        )
