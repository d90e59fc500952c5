import open_clip
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmdet_ovext.models.clip import CLIPResNet
from mmdet_ovext.models.clip.text import TextEncoder, prompt_templates, share_prefixes


def ensemble(oracle, name, templates):
    tokens = open_clip.tokenize([template(name) for template in templates], 32)
    return F.normalize(oracle.encode_text(tokens, normalize=True).mean(dim=0), dim=0)


def test_embeddings_equal_open_clips_on_padded_text(backbone, oracle):
    names = {'cat': 'cat', 'Dining_Table': 'dining table', 'st. bernard': None, '{x} (y)': None}
    expected = [
        ensemble(oracle, words or name, open_clip.SIMPLE_IMAGENET_TEMPLATES)
        for name, words in names.items()
    ]
    assert_close(backbone.text(list(names)), torch.stack(expected))


def test_each_name_is_encoded_once(backbone):
    sentences, encode = [], backbone.text._encode
    backbone.text._encode = lambda batch: sentences.append(len(batch)) or encode(batch)
    first = backbone.text(['cat', 'dog'])
    second = backbone.text(['bus', 'dog', 'cat', 'bus'])
    assert sum(sentences) == 3 * 7
    assert torch.equal(second[1:3], first.flip(0))


def test_a_vocabulary_is_read_back_from_disk_for_the_same_weights_only(backbone, tiny_clip, oracle):
    names = ('cat', 'traffic light')
    expected = torch.stack([ensemble(oracle, name, ['a {}'.format]) for name in names])
    assert_close(backbone.text.vocabulary(names, 'a {}'), expected)

    same, changed = CLIPResNet(tiny_clip).text, CLIPResNet(tiny_clip).text
    same._encode = None  # would fail if it ran
    assert_close(same.vocabulary(names, 'a {}'), expected)
    changed.net.text_projection.neg_()
    assert_close(changed.vocabulary(names, 'a {}'), -expected)


def test_text_stays_exact_under_autocast(backbone, oracle):
    with torch.autocast('cpu', dtype=torch.bfloat16):
        actual = backbone.text(['cat'])
    assert_close(actual[0], ensemble(oracle, 'cat', open_clip.SIMPLE_IMAGENET_TEMPLATES))


@pytest.mark.parametrize(('name', 'cause'), [('__', 'holds no word'), ('dog ' * 30, 'is too long')])
def test_a_name_that_clip_cannot_read_is_quoted(backbone, name, cause):
    with pytest.raises(ValueError, match=f'{name!r} {cause}'):
        backbone.text(['cat', name])


def test_templates():
    assert len(prompt_templates('imagenet')) == 80
    assert prompt_templates('a {}') == ['a {}']
    with pytest.raises(ValueError, match="not 'imagnet'"):
        prompt_templates('imagnet')


def test_max_tokens_cuts_a_sentence_as_the_tokenizer_would(tiny_clip, oracle):
    names = ['cat', 'red cat', 'big red cat', 'very big red cat']  # 4 to 7 tokens in a sentence
    tokens = F.pad(open_clip.tokenize([f'a {name}' for name in names], 5), (0, 27))
    text = CLIPResNet(tiny_clip, templates='a {}', max_tokens=5).text
    assert_close(text(names), oracle.encode_text(tokens, normalize=True))


def test_a_vocabulary_is_not_read_back_for_another_activation(tiny_clip, cache_folder):
    for quick in (False, True):
        clip = open_clip.create_model(tiny_clip, force_quick_gelu=quick)
        text = TextEncoder(clip, open_clip.get_tokenizer(tiny_clip), 'a {}')
        assert torch.equal(text.vocabulary(('cat',), 'a {}'), text(['cat']))
    assert len(list(cache_folder.rglob('*.safetensors'))) == 2


def test_sentences_share_only_what_they_start_with():
    sentences = torch.tensor([[1, 2, 3, 9, 0], [1, 2, 4, 3, 9], [1, 2, 4, 3, 9], [1, 5, 4, 9, 0]])
    tokens, positions, sees, ends = share_prefixes(sentences)
    assert tokens.tolist() == [1, 2, 3, 9, 4, 3, 9, 5, 4, 9]
    assert positions.tolist() == [0, 1, 2, 3, 2, 3, 4, 1, 2, 3]
    assert [tokens[sees[end]].tolist() for end in ends] == [s[s > 0].tolist() for s in sentences]


def test_many_names_are_read_back_from_disk_for_the_same_sentences_only(
    backbone, tiny_clip, oracle
):
    names = [f'thing {i}' for i in range(40)]
    first = backbone.text(names)
    assert_close(first[33], ensemble(oracle, names[33], open_clip.SIMPLE_IMAGENET_TEMPLATES))
    same, cut = (CLIPResNet(tiny_clip, templates='simple', max_tokens=n).text for n in (None, 5))
    same._encode = None  # would fail if it ran
    assert torch.equal(same(names), first)
    assert not torch.allclose(cut(names), first)
