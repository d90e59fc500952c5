import os
import subprocess
import sys

import pytest
import torch
import transformers
from mmdet.models.language_models import BertModel
from mmdet.models.utils.vlfuse_helper import BertAttention, BertEncoderLayer
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.hub import get_config
from mmengine.registry import init_default_scope
from packaging.version import Version

from mmdet_ovext.compat import REPAIRS, transformers_bert


@pytest.fixture(scope='module')
def bert_folder(tmp_path_factory):
    """A one-layer random BERT with the real vocabulary. GLIP fixes the width at 768."""
    folder = str(tmp_path_factory.mktemp('bert'))
    tokenizer = transformers.AutoTokenizer.from_pretrained('google-bert/bert-base-uncased')
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.BertConfig(num_hidden_layers=1, intermediate_size=8)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


def test_acts_only_from_transformers_4_54_and_only_once():
    assert REPAIRS['transformers_bert'] == (Version(transformers.__version__) >= Version('4.54'))
    forward, state = transformers.BertModel.forward, torch.get_rng_state()
    assert not transformers_bert.repair()
    assert transformers.BertModel.forward is forward
    assert torch.equal(torch.get_rng_state(), state)


FORK = """
import os, signal, torch, mmdet_ovext

if not os.fork():
    signal.alarm(30)
    print(int(torch.ones(10**6).sum()), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_process_forked_after_the_import_can_compute():
    env = dict(os.environ, OMP_NUM_THREADS='2', MKL_NUM_THREADS='2')
    assert subprocess.check_output([sys.executable, '-c', FORK], env=env).split() == [b'1000000']


@torch.no_grad()
def test_block_mask_hides_names_from_each_other(bert_folder):
    model = BertModel(
        bert_folder,
        pad_to_max=False,
        use_sub_sentence_represent=True,
        special_tokens_list=['[CLS]', '[SEP]', '.', '?'],
    ).eval()
    features = model(['cat. red bus. ', 'dog. red bus. '])['embedded']

    ids = model.tokenizer('red bus.', add_special_tokens=False, return_tensors='pt').input_ids
    alone = model.language_backbone.body.model(ids).last_hidden_state
    torch.testing.assert_close(features[:, 3:6], alone.expand(2, -1, -1), atol=1e-5, rtol=0)


@torch.no_grad()
def test_a_bert_that_ignores_a_3d_mask_without_an_error_is_repaired(monkeypatch):
    stock = transformers.BertModel.forward

    def forward(self, input_ids, attention_mask):
        return stock(self, input_ids, None if attention_mask.dim() == 3 else attention_mask)

    monkeypatch.setattr(transformers.BertModel, 'forward', forward)
    assert transformers_bert.repair()
    assert transformers.BertModel.forward.__wrapped__ is forward


def attention_of_4_57(self, hidden, attention_mask=None, head_mask=None, **kwargs):
    return self.self(hidden, attention_mask, head_mask, past_key_values=None)


def extended_mask_of_5_0(self, attention_mask, input_shape, dtype=None):
    return (1 - attention_mask[:, None, None].to(dtype=dtype)) * torch.finfo(dtype).min


@pytest.mark.parametrize(
    'gap',
    [
        None,
        (BertAttention, 'forward', attention_of_4_57),
        (BertEncoderLayer, 'get_extended_attention_mask', extended_mask_of_5_0),
    ],
    ids=['installed', '4.57', '5.0'],
)
@torch.no_grad()
def test_glips_text_layer_ignores_padding(gap, monkeypatch):
    """Other releases are simulated here. ``make test-transformers`` installs them."""
    if gap:
        monkeypatch.setattr(*gap)
        assert transformers_bert.repair()
    torch.manual_seed(0)
    config = transformers.BertConfig(hidden_size=8, num_attention_heads=2, intermediate_size=8)
    layer = BertEncoderLayer(config).eval()
    hidden = torch.randn(1, 5, 8)

    def run(hidden, mask):
        inputs = dict(visual=None, lang=dict(hidden=hidden, masks=torch.tensor([mask])))
        return layer(inputs)['lang']['hidden']

    torch.testing.assert_close(run(hidden, [1, 1, 1, 0, 0])[:, :3], run(hidden[:, :3], [1, 1, 1]))


@torch.no_grad()
def test_mmdets_glip_predicts(bert_folder):
    init_default_scope('mmdet')
    config = get_config('mmdet::glip/glip_atss_swin-t_b_fpn_dyhead_pretrain_obj365.py').model
    config.backbone.depths = [1, 1, 1, 1]
    config.language_model.name = bert_folder
    config.bbox_head.update(lang_model_name=bert_folder, num_dyhead_blocks=1)
    config.test_cfg.score_thr = 0
    assert config.bbox_head.early_fuse
    torch.manual_seed(0)
    model = MODELS.build(config).eval()
    sample = DetDataSample(
        metainfo=dict(text=('cat', 'bus'), img_shape=(128, 128), scale_factor=(1, 1))
    )
    found = model.predict(torch.randn(1, 3, 128, 128), [sample])[0].pred_instances
    assert len(found) > 0 and set(found.label_names) <= {'cat', 'bus'}
    assert ((found.scores > 0) & (found.scores < 1)).all()
