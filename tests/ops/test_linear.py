"""oneDNN's products against float64 ones, on any x86 CPU and at any size."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from mmdet_ovext.ops import linear as module
from mmdet_ovext.ops.linear import FastLinearCalls, linear, linear_each

pytestmark = pytest.mark.usefixtures('all_products_in_onednn')

LAYOUTS = dict(
    plain=lambda *shape: torch.randn(shape),
    transposed=lambda *shape: torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]),
    strided=lambda *shape: torch.randn(*shape, 2)[..., 0],
    offset=lambda *shape: torch.randn(2, *shape)[1],
    expanded=lambda *shape: torch.randn(shape[-1]).expand(shape),
)


class Products(TorchDispatchMode):
    """Counts the calls that reach oneDNN."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func.namespace == 'mkldnn'
        return func(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_equals_float64(function, oracle, *tensors, products):
    tensors = [x.requires_grad_() for x in tensors]
    exact = [x.detach().double().requires_grad_() for x in tensors]
    expected = oracle(*exact)
    with torch.no_grad(), Products() as calls:
        plain = function(*tensors)
    assert calls.count == products
    output, grad = function(*tensors), torch.randn(expected.shape)
    torch.testing.assert_close(
        (plain, output, torch.autograd.grad(output, tensors, grad)),
        (expected, expected, torch.autograd.grad(expected, exact, grad.double())),
        check_dtype=False,
        rtol=1e-5,
        atol=2e-5,
    )


@pytest.mark.parametrize('rows', [(), (9,), (2, 9), (2, 1, 9)])
@pytest.mark.parametrize(('wide', 'narrow'), [(7, 20), (20, 7), (1, 5), (5, 1)])
def test_values_and_gradients(rows, wide, narrow):
    terms = torch.randn(*rows, wide), torch.randn(narrow, wide), torch.randn(narrow)
    assert_equals_float64(linear, F.linear, *terms, products=1)


@pytest.mark.parametrize('layout', LAYOUTS)
def test_any_layout_in_memory(layout):
    make = LAYOUTS[layout]
    assert_equals_float64(linear, F.linear, make(2, 9, 7), make(5, 7), make(5), products=1)
    assert_equals_float64(linear, F.linear, make(9, 7), make(5, 7), products=1)


@pytest.mark.parametrize(('batches', 'weights'), [(1, 1), (3, 3), (1, 3), (3, 1)])
def test_a_weight_for_each_batch(batches, weights):
    terms = torch.randn(batches, 9, 7), torch.randn(weights, 5, 7)
    count = max(batches, weights)
    assert_equals_float64(linear_each, lambda x, w: x @ w.mT, *terms, products=count)


@pytest.mark.filterwarnings('ignore:`torch.jit.script` is deprecated')
def test_forward_mode_derivatives():
    x, step, weight = torch.randn(3, 9, 7)
    _, tangent = torch.func.jvp(lambda x: linear(x, weight), (x,), (step,))
    torch.testing.assert_close(tangent, step @ weight.T)


def test_no_rows():
    assert linear(torch.zeros(2, 0, 7), torch.ones(5, 7)).shape == (2, 0, 5)
    assert linear_each(torch.zeros(0, 9, 7), torch.ones(0, 5, 7)).shape == (0, 9, 5)


def test_a_nan_is_not_hidden():
    x = torch.ones(40, 32)
    x[3, 5] = torch.nan
    assert linear(x, torch.ones(64, 32)).isnan().sum(1).tolist() == [0] * 3 + [64] + [0] * 36


def test_the_output_may_be_overwritten_and_a_frozen_layer_passes_gradients():
    x = torch.tensor([[[1.0, 2], [-3, 1]]], requires_grad=True)
    linear(x, torch.tensor([[2.0, 1]])).relu_().sum().backward()
    assert x.grad.tolist() == [[[2, 1], [0, 0]]]


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason='no bf16 in oneDNN')
@pytest.mark.parametrize('training', [False, True])
def test_autocast_is_honoured(training):
    x, weight = torch.tensor([[2.001, 1]]), torch.tensor([[3.0, 1]], requires_grad=training)
    with torch.autocast('cpu', torch.bfloat16):
        output = linear(x, weight, torch.ones(1))
    assert (output.dtype, output.item(), output.requires_grad) == (torch.bfloat16, 8, training)


@pytest.mark.filterwarnings('ignore:`torch.jit.trace` is deprecated')
def test_a_trace_holds_plain_products():
    weight = torch.randn(5, 7)
    traced = torch.jit.trace(lambda x: linear(x, weight), torch.randn(9, 7), check_trace=False)
    assert 'aten::linear' in str(traced.graph)


def test_other_libraries_calls_are_taken_over():
    layer, x = torch.nn.Linear(7, 5), torch.randn(9, 7)
    with torch.no_grad(), Products() as calls, FastLinearCalls():
        output = layer(x).exp()
    assert calls.count == 1
    torch.testing.assert_close(output, layer(x).exp())


def test_without_avx512_torch_does_the_work(monkeypatch):
    monkeypatch.setattr(module, 'HAS_AVX512', False)
    terms = torch.randn(9, 7), torch.randn(5, 7)
    assert_equals_float64(linear, F.linear, *terms, products=0)


@pytest.mark.parametrize('training', [False, True])
@pytest.mark.parametrize(
    ('x', 'bias', 'cause'),
    [
        (torch.ones(9, 14), None, 'shapes cannot be multiplied'),
        (torch.ones(9, 7), torch.ones(4), 'must match the existing size'),
        (torch.ones(9, 7).double(), None, 'same dtype'),
        (torch.ones(9, 7).bfloat16(), None, 'same dtype'),
        (torch.ones(9, 7), torch.ones(5).double(), 'same dtype'),
    ],
)
def test_terms_that_do_not_fit_get_the_error_of_torch(x, bias, cause, training):
    with pytest.raises(RuntimeError, match=cause):
        linear(x, torch.ones(5, 7, requires_grad=training), bias)


def test_a_bias_is_broadcast_and_an_input_may_be_sparse():
    x, weight = torch.eye(2), torch.tensor([[1.0, 2], [3, 4]])
    assert linear(x, weight, torch.ones(1)).tolist() == [[2, 4], [3, 5]]
    assert linear(x.to_sparse(), weight).tolist() == [[1, 3], [2, 4]]


@pytest.mark.skipif(torch.__version__ < '2.2', reason='CPU autocast has no fp16')
def test_autocast_to_fp16():
    x, weight = torch.randn(9, 7), torch.randn(5, 7)
    with torch.autocast('cpu', torch.float16):
        torch.testing.assert_close(linear(x, weight), F.linear(x, weight))


@pytest.mark.parametrize('training', [False, True])
def test_a_compiler_is_given_plain_products(training):
    calls = []

    def backend(module, inputs):
        calls.extend(node.target for node in module.graph.nodes if node.op == 'call_function')
        return module

    weight = torch.randn(5, 7, requires_grad=training)
    torch.compiler.reset()
    torch.compile(linear, backend=backend, fullgraph=True)(torch.randn(9, 7), weight)
    assert calls == [F.linear]
