"""The Triton path, as far as it can be checked without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmdet_ovext.ops import deformable_attention

triton = pytest.importorskip('triton', minversion='3.3', reason='Triton is not installed')
INTERPRETED = os.environ.get('TRITON_INTERPRET') == '1'


@pytest.mark.parametrize('device', ['cpu', *['cuda'] * torch.cuda.is_available()])
@pytest.mark.parametrize('switch', ['', '0', '1'])
def test_only_the_switch_chooses_triton(monkeypatch, switch, device):
    monkeypatch.setenv('OVEXT_TRITON', switch)
    value, locations, weights = (
        torch.ones(shape, device=device, requires_grad=True)
        for shape in ((1,) * 4, (1,) * 5 + (2,), (1,) * 5)
    )
    output = deformable_attention(value, torch.tensor([[1, 1]]), locations, weights)
    assert output.item() == 0.25
    expected = switch == '1' and (INTERPRETED or device == 'cuda')
    assert ('Triton' in output.grad_fn.name()) == expected


@pytest.mark.skipif(INTERPRETED, reason='the interpreter is on already')
def test_the_interpreted_kernel_passes_the_tests_of_the_op():
    """Triton reads the variable when it is imported, hence the process."""
    folder = Path(__file__).parent
    tests = [folder / 'test_deformable.py', folder / 'test_attention_module.py', __file__]
    tests += ['-k', 'not options3']  # 6,300 sums would take the interpreter 20 s
    result = subprocess.run(
        [sys.executable, '-m', 'pytest', '-q', '-p', 'no:cacheprovider', *tests],
        env=dict(os.environ, TRITON_INTERPRET='1', OVEXT_TRITON='1', CUDA_VISIBLE_DEVICES=''),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.skipif(INTERPRETED, reason='the interpreter compiles nothing')
@pytest.mark.parametrize(('backward', 'dtype'), [(False, 'fp32'), (True, 'bf16'), (True, 'fp64')])
def test_kernel_compiles_for_an_a100(backward, dtype, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget

    from mmdet_ovext.ops.deformable_triton import kernel

    monkeypatch.setenv('TRITON_CACHE_DIR', str(tmp_path))
    constants = dict(H=8, C=32, L=4, P=4, ROWS=32, COLUMNS=32, BACKWARD=backward)
    if not backward:
        constants |= {name: None for name in kernel.arg_names if name.startswith('grad_')}
    types = dict.fromkeys(kernel.arg_names, '*fp64' if dtype == 'fp64' else '*fp32')
    types |= dict(value=f'*{dtype}', levels='*i64')
    types |= dict.fromkeys(('num_sums', 'sums_per_image', 'num_tokens'), 'i32')
    types |= dict.fromkeys(constants, 'constexpr')
    source = triton.compiler.ASTSource(kernel, types, constants)
    compiled = triton.compile(source, target=GPUTarget('cuda', 80, 32))
    assert compiled.asm['cubin'].startswith(b'\x7fELF')
    assert ('atomic_rmw' in compiled.asm['ttir']) == backward
