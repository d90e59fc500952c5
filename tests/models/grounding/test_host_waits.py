"""On an accelerator, the host waits a fixed number of times for an image.

The accelerator is simulated: its tensors claim the ``meta`` device and compute on the CPU. As on a
GPU, they do not mix with the host's tensors, and the code takes its branches for other devices.
"""

import contextlib
import copy

import pytest
import skimage.data
import torch
from mmdet.registry import MODELS
from mmengine.structures import instance_data
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from mmdet_ovext.ops.deformable import constant

aten = torch.ops.aten
NAMES = ('cat', 'traffic light', 'sink', 'dog', 'bus', 'hot dog stand')


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, strides=values.stride(), dtype=values.dtype, device='meta'
        )
        tensor.on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        return NotImplemented


class Device(TorchDispatchMode):
    """Runs each operator, and lists those for which the host would wait."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [x for x in tree_flatten((args, kwargs))[0] if isinstance(x, torch.Tensor)]
        reads = writes = any(isinstance(x, OnDevice) for x in tensors)
        if kwargs.get('device'):
            writes, kwargs['device'] = kwargs['device'].type == 'meta', torch.device('cpu')
        mixed = reads and any(x.dim() and not isinstance(x, OnDevice) for x in tensors)
        assert not mixed or operator in (aten.copy_.default, aten.index.Tensor), operator
        needs_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if operator is aten.index.Tensor:
            stalls = any(x.dtype == torch.bool for x in tensors[1:])
        else:
            stalls = not needs_values.isdisjoint(operator.tags)
        if mixed or (reads and stalls) or (operator is aten._to_copy.default and reads != writes):
            self.waits.append(str(operator))
        args, kwargs = tree_map_only(OnDevice, lambda x: x.on_host, (args, kwargs))
        result = operator(*args, **kwargs)
        return tree_map_only(torch.Tensor, OnDevice, result) if writes else result


class Lists(TorchFunctionMode):
    """Spells out the copies to and from Python's lists, which torch makes without an operator."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, '__name__', '')
        if name == 'tolist':
            return args[0].cpu().tolist()
        if name == 'new_tensor':
            return torch.tensor(args[1]).to(args[0])
        if name == 'tensor' and (device := kwargs.pop('device', None)):
            return function(*args, **kwargs).to(device)
        if name == '__getitem__' and isinstance(args[1], list):
            return args[0][torch.tensor(args[1])]
        return function(*args, **kwargs)


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(torch, 'autocast', lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(instance_data, 'IndexType', instance_data.IndexType | OnDevice)
    yield Device()
    constant.cache_clear()


def test_the_simulation_notices_each_kind_of_wait(device):
    with device, Lists():
        x = torch.arange(4.0, device='meta') * 2
        assert not x.is_cpu and device.waits == []
        waits = [x.sum().item, x.tolist, x.nonzero, lambda: x[x > 2], lambda: x[[0, 1]]]
        waits += [lambda: x.new_tensor([1]), lambda: torch.tensor([1], device=x.device)]
        for count, wait in enumerate(waits, 1):
            wait()
            assert len(device.waits) == count
        with pytest.raises(AssertionError, match='aten.add'):
            x + torch.ones(4)


@pytest.mark.parametrize(('bert', 'discard'), [('BertModel', 'argmax'), ('FrozenBert', 'joint')])
def test_waits_do_not_grow_with_prompts_or_layers(grounding, small_config, device, bert, discard):
    counts = []
    for layers, names in ((1, NAMES[:2]), (3, NAMES)):
        config = copy.deepcopy(small_config.model)
        config.encoder.num_layers = config.decoder.num_layers = layers
        config.language_model.type, config.test_cfg.max_per_img = bert, 300
        model, on_cpu = (
            grounding.seed_weights(MODELS.build(copy.deepcopy(config))) for _ in range(2)
        )
        options = dict(sinks=dict(discard=discard), per_class=True, size=64)
        expected = grounding.predict(on_cpu, names, **options)
        batch = grounding.make_batch([skimage.data.chelsea()], [names], **options)
        batch = model.data_preprocessor(batch)
        passes = []
        model.encoder.layers[0].register_forward_hook(lambda _, __, x, to=passes: to.append(len(x)))

        with torch.no_grad(), device, Lists():
            model.to('meta')
            for _ in range(2):  # the first image of a size sends a few constants
                device.waits.clear()
                [sample] = model.predict(batch['inputs'].to('meta'), batch['data_samples'])
            counts.append(sorted(device.waits))
            found = sample.pred_instances.cpu()
        assert passes == [len(names)] * 2
        grounding.assert_same(found, expected)
    assert counts[0] == counts[1]
