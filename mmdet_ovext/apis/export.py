"""The work of ``ovext export``: a model and a request in, one checked ONNX file out."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import mmcv
import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.datasets.transforms import FixScaleResize, PackDetInputs, Resize
from mmdet.structures import DetDataSample
from packaging.version import Version
from torch import Tensor, nn

from ..datasets.transforms.sink_prompt import SinkPromptTransform
from ..export import DetectorGraph, build_network, build_resize
from ..export.agreement import MIN_SCORE, Agreement, compare_detections
from ..formats import FilePath
from ..media.images import read_image
from ..media.video import Frame
from ..models.detections import Detections
from ..prompts import Classes
from ..storage import atomic_path, check_outputs
from .inference.defaults import model_options
from .inference.inferencer import OVInferencer
from .inference.request import Request, make_request
from .inference.selection import score_floor, select_untiled, thresholds

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
PRODUCER = 'mmdet_ovext'
SIGNATURE = rb'(?s)\A\x08.\x12.' + PRODUCER.encode()  # a model's first two fields
MAX_SIDE = 10_000  # pixels
OLDEST_TORCH = (2, 14)  # that the export was run on; it needs shapes that depend on data
TEST_PHOTOS = ('astronaut.png', 'chelsea.png', 'motorcycle_left.png', 'coffee.png', 'rocket.jpg')


@dataclass(frozen=True)
class Export:
    """What was written.

    Attributes:
        metadata: That of the file, decoded.
        agreement: Of the file with the model, on a test photo and with no threshold.
    """

    metadata: dict
    agreement: Agreement


class _TestCase(NamedTuple):
    bgr: np.ndarray
    request: Request
    expected: Detections

    @property
    def rgb(self) -> np.ndarray:
        return self.bgr[..., ::-1].copy()


def export_onnx(
    classes: Classes | None,
    out_file: FilePath,
    *,
    size: Sequence[int],
    per_class: bool | None = None,
    ignore: Classes | None = None,
    taught: FilePath | None = None,
    min_object: float | None = None,
    score_thr: float | None = None,
    calibration: FilePath | None = None,
    test_photo: FilePath | None = None,
    **options: Any,
) -> Export:
    """Write an ONNX file that gives the boxes of :class:`OVInferencer`, for pictures of one size.

    The file appears only if ONNX Runtime, running it, agrees with the model.

    Args:
        classes: As for a call of :class:`OVInferencer`.
        out_file: The file. It may replace an earlier export.
        size: The width and the height of its pictures.
        per_class: As for a call of :class:`OVInferencer`.
        ignore: Likewise.
        taught: Likewise.
        min_object: Refused: tiles cannot be exported.
        score_thr: As for a call of :class:`OVInferencer`.
        calibration: Likewise.
        test_photo: To compare on, in place of scikit-image's photos.
        **options: The arguments of :class:`OVInferencer`, by default those of the calibration.

    Raises:
        ValueError: If an argument is unusable or cannot be exported, or the comparison fails.
        OSError: If an input is missing or the file cannot be written.
    """
    request = make_request(
        classes,
        per_class,
        score_thr,
        ignore=ignore,
        taught=taught,
        min_object=min_object,
        calibration=calibration,
    )
    options = {'device': 'cpu', **model_options(request, **options)}
    _check_settings(request, size, options)
    inputs = classes if isinstance(classes, os.PathLike) else None, calibration, taught, test_photo
    check_outputs({Path(out_file): SIGNATURE}, inputs)
    photos = [test_photo] if test_photo else [str(files('skimage.data') / x) for x in TEST_PHOTOS]
    originals = list(map(read_image, photos))

    inferencer = OVInferencer(**options)
    request = inferencer.accept(request)
    with inferencer.running():
        graph = build_graph(inferencer, request, size)
    cases = _test_cases(inferencer, request, originals, size)
    if (first := next(cases, None)) is None:
        raise ValueError(
            'the model gives no box at any threshold in the test photos, so an export could not '
            'be checked: give a photo of one of the classes as test_photo (--test-photo)'
        )

    metadata = _metadata(inferencer, request)
    logger.info('Converting %s to ONNX, which can take a few minutes', metadata['model'])
    from ..export.onnx_file import OnnxModel

    example = torch.from_numpy(first.rgb), graph_thresholds(request)
    try:
        model = OnnxModel(graph, example, PRODUCER, metadata)
    except (RuntimeError, ValueError) as error:  # such as a layer that ONNX has no operator for
        cause = str(error.__cause__ or error).strip().partition('\n')[0]
        raise ValueError(f'{metadata["model"]} cannot be exported: {cause}') from error

    with atomic_path(out_file) as file:
        # A photo may hold none of the classes, and two empty answers would prove nothing.
        model.save(file, graph_thresholds(first.request))
        case, agreement = _check_file(file, chain([first], cases))
        model.save(file, graph_thresholds(request))
        _check_file(file, [_test_case(inferencer, request, case.bgr)])
    return Export(metadata, agreement)


def build_graph(inferencer: OVInferencer, request: Request, size: Sequence[int]) -> DetectorGraph:
    """Return what ``inferencer.predict`` does with pictures of a width and height, as a module."""
    blank = np.zeros((size[1], size[0], 3), np.uint8)
    _, sample = inferencer.prepare(blank, request.prompt, request.per_class)
    sample.set_metainfo(request.sample_fields)
    network = build_network(inferencer.model, sample)
    resize = _pipeline_resize(inferencer.pipeline, sample)
    return DetectorGraph(resize, network, partial(select_untiled, request=request))


def graph_thresholds(request: Request) -> Tensor:
    """Return the second input of a request's graph."""
    return torch.cat([torch.tensor([score_floor(request)]), thresholds(request)])


def _check_settings(request: Request, size: Sequence[int], options: dict) -> None:
    if Version(torch.__version__).release < OLDEST_TORCH:
        raise ValueError(
            f'export needs torch {".".join(map(str, OLDEST_TORCH))} or later, and this is '
            f'{torch.__version__}: run it in another environment. The file needs no torch'
        )
    if len(size) != 2 or not all(isinstance(x, Integral) and 0 < x <= MAX_SIDE for x in size):
        raise ValueError(f'size must be a width and a height from 1 to {MAX_SIDE}, got {size}')
    if request.min_object:
        raise ValueError(
            'tiles (min_object, --min-object) cannot be exported: export without them, and give '
            'the file crops of your pictures'
        )
    if (precision := options.get('precision', 'fp32')) != 'fp32':
        raise ValueError(
            f'precision {precision} cannot be exported: the file computes in fp32, and so must a '
            'calibration for it'
        )
    if str(options['device']) != 'cpu':
        raise ValueError(
            f'export runs on the CPU, not on device {options["device"]}: the device of the file is '
            'chosen when it is loaded'
        )


def _pipeline_resize(pipeline: Compose, sample: DetDataSample) -> nn.Module:
    load, *steps = pipeline.transforms
    steps = [step for step in steps if not isinstance(step, PackDetInputs | SinkPromptTransform)]
    if not steps:
        return nn.Identity()
    if len(steps) > 1 or type(steps[0]) not in (Resize, FixScaleResize) or load.to_float32:
        names = ['to_float32'] * load.to_float32 + [type(step).__name__ for step in steps]
        raise ValueError(
            f'a test pipeline with {", ".join(names)} cannot be exported: it may change the '
            'picture by one Resize or FixScaleResize only'
        )
    shapes = sample.ori_shape[:2], sample.img_shape[:2]
    return build_resize(*shapes, steps[0].backend, steps[0].interpolation)


def _test_case(inferencer: OVInferencer, request: Request, bgr: np.ndarray) -> _TestCase:
    found = inferencer.predict(Frame(bgr), request).pred_instances
    return _TestCase(bgr, request, Detections.from_instances(found))


def _test_cases(
    inferencer: OVInferencer, request: Request, photos: Iterable[np.ndarray], size: Sequence[int]
) -> Iterator[_TestCase]:
    """Yield the photos, at this size, in which the model finds anything with no threshold."""
    unfiltered = replace(request, score_thr=0.0, rest_thr=None)
    for photo in photos:
        case = _test_case(inferencer, unfiltered, mmcv.imresize(photo, tuple(map(int, size))))
        if (case.expected.scores > MIN_SCORE).any():
            yield case


def _check_file(file: Path, cases: Iterable[_TestCase]) -> tuple[_TestCase, Agreement]:
    """Return the first case on which the file agrees with the model.

    A near tie among a DETR's proposals can reorder its queries, and so move every score of a photo.
    """
    from ..export.onnx_file import OnnxDetector

    detector = OnnxDetector(file)
    for case in cases:
        side, score_thr = max(case.bgr.shape[:2]), case.request.score_thr or 0
        found = detector(case.rgb)
        result = compare_detections(found, case.expected, side=side, score_thr=score_thr)
        if result.holds:
            return case, result
    raise ValueError(
        'the export does not give the boxes of the model, so it was not written: '
        f'{result.unmatched} of {result.compared} differ on a test photo'
    )


def _metadata(inferencer: OVInferencer, request: Request) -> dict:
    metadata = dict(
        format_version=FORMAT_VERSION,
        model=Path(inferencer.settings['model']).name,  # a config's folder is this machine's
        classes=list(request.names),
        score_thr=request.score_thr,
        per_class=request.per_class,
        **request.extras,
    )
    if sinks := inferencer.settings['sinks']:
        metadata.update(sinks=sinks)
    if request.rest_thr is not None:
        metadata.update(rest_thr=request.rest_thr)
    return metadata
