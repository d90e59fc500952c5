"""The entry points of ``mmcv._ext`` that mmdet's detectors need, in torch and torchvision.

Signatures are the compiled extension's: most write into tensors that mmcv's autograd functions
have allocated, and ignore the scratch buffers. Any other op raises by name when it is called.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith('__'):
        raise AttributeError(name)
    return lambda *args, **kwargs: _unavailable(name)


def _unavailable(op: str) -> NoReturn:
    raise NotImplementedError(
        f"mmcv's op '{op}' has no PyTorch stand-in: install a compiled build of mmcv to use it"
    )


def _backward(
    forward: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    grad_output: Tensor,
    grad_inputs: Sequence[Tensor],
) -> None:
    """Write the gradients of ``forward(*inputs)`` into ``grad_inputs``."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        grads = torch.autograd.grad(forward(*leaves), leaves, grad_output)
    for target, grad in zip(grad_inputs, grads, strict=True):
        target.copy_(grad)


def get_compiler_version() -> str:
    return 'n/a'


def get_compiling_cuda_version() -> str:
    return 'n/a'


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Return the indices kept. ``offset`` is added to every width and height."""
    boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), iou_threshold)


def _roi_align(
    features: Tensor,
    rois: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> Tensor:
    if pool_mode == 0:
        _unavailable("roi_align with pool_mode='max'")
    size = (aligned_height, aligned_width)
    return torchvision.ops.roi_align(features, rois, size, spatial_scale, sampling_ratio, aligned)


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, _y: Tensor, _x: Tensor, **options: Any
) -> None:
    output.copy_(_roi_align(features, rois, **options))


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    # The op is linear in the features, so any tensor of their shape gives the same gradient.
    _backward(lambda x: _roi_align(x, rois, **options), [grad_input], grad_output, [grad_input])


def _deform_conv(
    features: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    from ..ops.deform_conv import leading_values  # ops imports mmcv.ops, which imports this module

    geometry = [(options[f'{key}_h'], options[f'{key}_w']) for key in ('stride', 'pad', 'dilation')]
    height, width = (
        (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, stride, pad, dilation in zip(
            features.shape[2:], weight.shape[2:], *geometry, strict=True
        )
    )
    offset, mask = (leading_values(x, height, width) for x in (offset, mask))
    return torchvision.ops.deform_conv2d(features, offset, weight, bias, *geometry, mask=mask)


def modulated_deform_conv_forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    _columns: Tensor,
    *,
    with_bias: bool,
    **options: Any,
) -> None:
    output.copy_(
        _deform_conv(features, offset, mask, weight, bias if with_bias else None, **options)
    )


def modulated_deform_conv_backward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    _columns: Tensor,
    grad_features: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    *,
    with_bias: bool,
    **options: Any,
) -> None:
    inputs = [features, offset, mask, weight]
    grads = [grad_features, grad_offset, grad_mask, grad_weight]
    if with_bias:
        inputs.append(bias)
        grads.append(grad_bias)
    _backward(lambda *leaves: _deform_conv(*leaves, **options), inputs, grad_output, grads)


def _focal_loss(
    logits: Tensor, labels: Tensor, class_weights: Tensor, *, gamma: float, alpha: float
) -> Tensor:
    """Return the (N, C) losses. The label C means background."""
    positive = labels[:, None] == torch.arange(logits.size(1), device=logits.device)
    margin = torch.where(positive, logits, -logits)
    # (1 - p_t) ** gamma, in a form whose gradient stays finite for gamma < 1.
    loss = -F.logsigmoid(margin) * (gamma * F.logsigmoid(-margin)).exp()
    loss = torch.where(positive, alpha * loss, (1 - alpha) * loss)
    return loss * class_weights[labels, None] if class_weights.numel() else loss


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, class_weights: Tensor, output: Tensor, **options: float
) -> None:
    output.copy_(_focal_loss(logits, labels, class_weights, **options))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, class_weights: Tensor, grad_logits: Tensor, **options: float
) -> None:
    _backward(
        lambda x: _focal_loss(x, labels, class_weights, **options),
        [logits],
        torch.ones_like(logits),
        [grad_logits],
    )


def ms_deform_attn_forward(
    value: Tensor,
    shapes: Tensor,
    _level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    im2col_step: int,
) -> Tensor:
    from ..ops import deformable_attention  # ops imports mmcv.ops, which imports this module

    return deformable_attention(value, shapes, locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *grad_inputs: Tensor,
    im2col_step: int,
) -> None:
    _backward(
        lambda v, xy, w: ms_deform_attn_forward(v, shapes, level_starts, xy, w, im2col_step),
        [value, locations, weights],
        grad_output,
        grad_inputs,
    )
