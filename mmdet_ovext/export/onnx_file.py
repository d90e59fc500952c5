"""A :class:`DetectorGraph` as an ONNX file. Importing this module takes seconds."""

import json
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch
from onnx_ir.passes import common as passes
from onnxscript import opset18
from torch import Tensor

from ..models.detections import Detections
from .graph import DetectorGraph
from .program import export_program

op: Any = opset18  # its annotations leave out the Python constants that it takes

OPSET = 18
OUTPUTS = ('boxes', 'scores', 'labels')
MAX_BYTES = 2**31 - 2**24  # of the weights: a protobuf holds 2 GB


@torch.library.register_fake('mmdet_ovext::class_nms')
def _class_nms_shape(boxes: Tensor, *args: Any) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.long)


def _class_nms(boxes: Any, scores: Any, floor: Any, iou: float | None, limit: int) -> Any:
    selected = op.NonMaxSuppression(  # rows of batch, class and box
        op.Unsqueeze(boxes, [0]),
        op.Unsqueeze(scores, [0]),
        op.Constant(value_ints=[limit]),
        op.Constant(value_floats=[1.0 if iou is None else iou]),
        op.Reshape(floor, [1]),
    )
    labels, rows = (op.Gather(selected, column, axis=1) for column in (1, 2))
    return op.Add(op.Mul(labels, op.Shape(boxes, end=1)), rows)


def _stable_sort(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's TopK keeps the order of ties."""
    return op.TopK(x, op.Gather(op.Shape(x), [dim]), axis=dim, largest=descending)


def _convert(graph: DetectorGraph, example: tuple[Tensor, Tensor]) -> ir.Model:
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # about calls inside torch and mmdet
        # Given a module, torch.onnx sets a flag under which mmdet leaves out its padding masks.
        program = torch.onnx.export(
            export_program(graph, example),
            input_names=['image', 'thresholds'],
            output_names=OUTPUTS,
            opset_version=OPSET,
            verbose=False,
            optimize=False,  # it can double the time, and a runtime folds constants as it loads
            custom_translation_table={
                torch.ops.mmdet_ovext.class_nms.default: _class_nms,
                torch.ops.aten.sort.stable: _stable_sort,
            },
        )
    assert program is not None
    tidy = ir.passes.Sequential(
        passes.InlinePass(),
        passes.RemoveUnusedNodesPass(),  # and with them the text encoder's weights
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateHashedInitializersPass(),  # frozen CLIP is recorded once for each use
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # stack traces, with this machine's paths
    )
    model = tidy(program.model).model
    _spell_out_casts(model)
    for value in ir.convenience.create_value_mapping(model.graph).values():
        value.metadata_props.clear()
    model.metadata_props.clear()
    return model


def _spell_out_casts(model: ir.Model) -> None:
    """Turn CastLike into Cast. ONNX Runtime warns of each CastLike of a constant as it loads."""
    passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    for node in model.graph:
        if node.op_type == 'CastLike' and (like := node.inputs[1]) and like.dtype is not None:
            node.op_type = 'Cast'
            node.resize_inputs(1)
            node.attributes.add(ir.AttrInt64('to', like.dtype.value))
    passes.RemoveUnusedNodesPass()(model)


class OnnxModel:
    """A converted graph, whose thresholds are set as it is saved.

    Args:
        graph: The graph.
        example: Its inputs.
        producer: The file's ``producer_name``.
        metadata: Stored as JSON, value by value.

    Raises:
        ValueError: If the weights are too large for one file.
    """

    def __init__(
        self,
        graph: DetectorGraph,
        example: tuple[Tensor, Tensor],
        producer: str,
        metadata: Mapping[str, Any],
    ) -> None:
        self._model = model = _convert(graph, example)
        weights = [x.const_value for x in model.graph.initializers.values()]
        if (size := sum(x.nbytes for x in weights if x is not None)) > MAX_BYTES:
            raise ValueError(f'its weights take {size / 2**30:.1f} GB, and an ONNX file holds 2')
        self._thresholds = model.graph.inputs.pop()
        for output, rest in zip(model.graph.outputs, ([4], [], []), strict=True):
            output.shape = ir.Shape(['detections', *rest])
        model.producer_name, model.producer_version = producer, None
        model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})

    def save(self, path: str | os.PathLike, thresholds: Tensor) -> None:
        """Write one file, with these thresholds as constants."""
        self._thresholds.const_value = ir.tensor(thresholds.numpy(), name='thresholds')
        self._model.graph.register_initializer(self._thresholds)
        ir.save(self._model, path, format='protobuf')


class OnnxDetector:
    """An exported file, in ONNX Runtime on the CPU with torch's number of threads."""

    def __init__(self, path: str | os.PathLike) -> None:
        onnxruntime.disable_telemetry_events()  # in case it started before this package
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self._session = onnxruntime.InferenceSession(path, options, ['CPUExecutionProvider'])

    def __call__(self, rgb: np.ndarray) -> Detections:
        return Detections(*map(torch.from_numpy, self._session.run(OUTPUTS, {'image': rgb})))
