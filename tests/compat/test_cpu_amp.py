import pytest
import torch
from mmengine.optim import AmpOptimWrapper

from mmdet_ovext.compat import REPAIRS, cpu_amp

pytestmark = pytest.mark.skipif(not REPAIRS['cpu_amp'], reason='there is an accelerator')


def test_a_step_in_bf16_by_hand(monkeypatch):
    monkeypatch.setattr(cpu_amp, 'cpu_has_bf16', lambda: True)
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    wrapper = AmpOptimWrapper(optimizer=torch.optim.SGD(model.parameters(), lr=0.25))
    with wrapper.optim_context(model):
        output = model(torch.tensor([[2.001]]))  # 2 in bf16
    wrapper.update_params(output.sum())
    assert output.dtype == torch.bfloat16 and model.weight.item() == 0.5


def test_a_cpu_that_would_emulate_bf16_is_refused(monkeypatch):
    monkeypatch.setattr(cpu_amp, 'cpu_has_bf16', lambda: False)
    with pytest.raises(ValueError, match='no bf16 instructions.* drop --amp'):
        AmpOptimWrapper(optimizer=None)
