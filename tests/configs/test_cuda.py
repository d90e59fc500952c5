"""Training steps on a GPU, in each precision, and the trained model's answer against the CPU's."""

import math

import pytest
import torch

PATTERN = r'(?!.*(bgfp|ablations|boost))(.*mini_.*|.*r50(-fpn)?_8xb.*)'

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason='there is no GPU')


@pytest.mark.parametrize('amp', [None, 'float16', 'bfloat16'])
def test_training_steps_and_the_same_scores_as_a_cpu(name, amp, read, drawn, make_runner):
    cfg = read(name, drawn.folders)
    if 'model_name' in cfg.model.backbone:
        cfg.model.backbone.pretrained = 'random'
    else:
        cfg.model.backbone.init_cfg = None
    if amp:  # a low initial scale, so that no step is skipped
        cfg.optim_wrapper.update(type='AmpOptimWrapper', dtype=amp, loss_scale=dict(init_scale=8))
    for part in (cfg.model.test_cfg, cfg.model.test_cfg.get('rcnn', {})):
        if 'score_thr' in part:
            part.score_thr = 0
    runner = make_runner(cfg, 320, epochs=3)
    model = runner.train().eval()
    assert 0 < runner.message_hub.get_scalar('train/loss').current() < math.inf
    assert len(runner.optim_wrapper.optimizer.state) > 10
    assert all(weight.is_cuda and weight.isfinite().all() for weight in model.parameters())

    def best_scores(device):
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            [sample] = model.to(device).test_step(next(iter(runner.test_dataloader)))
        assert sample.pred_instances.scores.device.type == device
        return sample.pred_instances.scores.topk(3).values.cpu()

    torch.testing.assert_close(best_scores('cuda'), best_scores('cpu'), rtol=1e-3, atol=1e-5)
