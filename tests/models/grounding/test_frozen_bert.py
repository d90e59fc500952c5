import copy
import shutil

import pytest
import torch
from mmdet.models.language_models import BertModel

from mmdet_ovext.models.grounding import FrozenBert

OPTIONS = dict(
    pad_to_max=False,
    use_sub_sentence_represent=True,
    special_tokens_list=['[CLS]', '[SEP]', '.', '?'],
)
CAPTIONS = ['cat. ', 'traffic light. pottedplant. cat. ']


@pytest.fixture
def frozen(small_bert):
    return FrozenBert(small_bert, **OPTIONS).train()


def test_equals_mmdets_bert_without_dropout(frozen, small_bert):
    expected = BertModel(small_bert, **OPTIONS).eval()(CAPTIONS)
    real = expected['text_token_mask']
    for actual in (frozen(CAPTIONS), frozen(CAPTIONS)):  # computed, then remembered
        assert torch.equal(actual['text_token_mask'], real)
        for key in ('embedded', 'position_ids', 'masks'):
            torch.testing.assert_close(actual[key][real], expected[key][real])
        assert not actual['embedded'].requires_grad


def test_each_name_goes_through_bert_once(frozen):
    rows = []
    frozen.bert.encoder.register_forward_hook(lambda _, __, out: rows.append(len(out[0])))
    for captions in (CAPTIONS, CAPTIONS, ['dog. cat. ']):
        frozen(captions)
    assert rows == [2 + 3, 1]  # [CLS], [SEP] and three names; then only the dog


def test_checkpoints_and_optimisers_never_see_it(frozen):
    assert list(frozen.state_dict()) == ['language_backbone.body.frozen_signature']
    assert not list(frozen.parameters())
    assert not copy.deepcopy(frozen).train().bert.training


def test_a_training_prompt_past_the_limit_is_refused(frozen):
    with pytest.raises(ValueError, match='has 258 tokens, and the model reads 256'):
        frozen(['cat. ' * 128])


def test_weights_load_with_their_own_bert_only(frozen, small_bert, tmp_path):
    shutil.copytree(small_bert, tmp_path / 'tuned')
    bert = copy.deepcopy(frozen.bert)
    bert.encoder.layer[0].output.dense.weight.mul_(1.1)
    bert.save_pretrained(tmp_path / 'tuned')
    FrozenBert(small_bert, **OPTIONS).load_state_dict(frozen.state_dict())
    with pytest.raises(ValueError, match='another BERT than .*tuned'):
        FrozenBert(str(tmp_path / 'tuned'), **OPTIONS).load_state_dict(frozen.state_dict())
