import re

import pytest
import transformers
from mmdet.datasets import LVISV1Dataset
from mmdet.models.detectors.grounding_dino import clean_label_name

from mmdet_ovext.models.grounding.prompt_tokens import (
    split_into_prompts,
    tokenize_names,
)


@pytest.fixture(scope='module')
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained('google-bert/bert-base-uncased')


@pytest.mark.parametrize(
    ('name', 'tokens'),
    [
        ('Dining_Table', ['dining', 'table']),
        ('st. bernard', ['st', 'bernard']),
        ('what?', ['what']),
        ('cup (red) holder (metal (steel))', ['cup', 'holder']),
        (' café\t', ['cafe']),
    ],
)
def test_cleaning(tokenizer, name, tokens):
    assert tokenize_names(tokenizer, [name]) == [tokenizer.convert_tokens_to_ids(tokens)]


def test_lvis_names_get_mmdets_tokens(tokenizer):
    names = LVISV1Dataset.METAINFO['classes']
    expected = tokenizer([clean_label_name(name) for name in names], add_special_tokens=False)
    assert tokenize_names(tokenizer, names) == expected['input_ids']


@pytest.mark.parametrize(
    ('name', 'cause'),
    [
        ('(x)', 'no tokens'),
        ('?', 'no tokens'),
        ('\u200b', 'no tokens'),
        ('red 🚜', 'reads English'),
        ('拖拉机', 'reads English'),
        ('cat [SEP] dog', 'reserves'),
    ],
)
def test_unreadable_name_is_quoted(tokenizer, name, cause):
    with pytest.raises(ValueError, match=f'{re.escape(repr(name))}.*{cause}'):
        tokenize_names(tokenizer, ['cat', name])


@pytest.mark.parametrize(
    ('max_tokens', 'sink_tokens', 'max_names', 'sizes'),
    [
        (13, 0, -1, [4]),  # [CLS], 2 + 4 + 2 + 3, [SEP]
        (12, 0, -1, [3, 1]),
        (13, 4, -1, [2, 2]),
        (13, 7, -1, [1, 1, 1, 1]),
        (13, 0, 3, [3, 1]),
    ],
)
def test_split_by_hand(max_tokens, sink_tokens, max_names, sizes):
    ids = [[1], [1, 2, 3], [1], [1, 2]]
    prompts = split_into_prompts(
        'abcd', ids, max_tokens=max_tokens, sink_tokens=sink_tokens, max_names=max_names
    )
    assert [len(labels) for labels in prompts] == sizes
    assert [label for labels in prompts for label in labels] == [0, 1, 2, 3]


def test_name_without_room_is_quoted():
    with pytest.raises(ValueError, match="'cat' needs 2 tokens.*take 254.*lower num_sinks"):
        split_into_prompts(['cat'], [[1]], max_tokens=256, sink_tokens=254, max_names=-1)
