import pytest
from transformers import AutoTokenizer

from mmdet_ovext import OVInferencer
from mmdet_ovext.models.grounding.prompt_tokens import tokenize_names
from mmdet_ovext.models.language import in_latin_script


def test_scripts():
    latin = ['crème brûlée', 'Straße', 'β cell', '5 µm fibre', 'ＴＶ', 'Nº 5', 'Hawaiʻi', '🐈']
    other = ['кошка', '猫', 'ねこ', 'γάτα', 'قطة', 'red 汽车', '\N{CYRILLIC SMALL LETTER ES}at']
    assert list(filter(in_latin_script, latin + other)) == latin


@pytest.mark.parametrize('model', ['ov-dquo-mini', 'gdino-mini'])
def test_the_shipped_models_refuse_other_scripts(model, patches):
    inferencer = OVInferencer(model)
    for name in ('кошка', '人'):  # English BERT has a token for each of these letters
        with pytest.raises(ValueError, match=f"'{name}' .* the model reads English"):
            inferencer(patches, ['dog', name])


def test_a_closed_vocabulary_says_once_which_names_it_lacks(patches, caplog, capfd):
    OVInferencer('gdino-mini')([patches] * 2, ['Dog', 'tractor', 'potted plant'])
    [note] = [x for x in caplog.messages if 'not trained' in x]
    assert note.startswith("gdino-mini was not trained on 'tractor', 'potted plant', and")
    assert capfd.readouterr().out == ''
    assert 'dog, horse, person, pottedplant' in note


def test_a_multilingual_vocabulary_takes_them(tmp_path):
    words = ['[PAD]', '[UNK]', '[CLS]', '[SEP]', '[MASK]', 'dog', 'кошка', 'собака']
    (tmp_path / 'vocab.txt').write_text('\n'.join(words), 'utf-8')
    (tmp_path / 'config.json').write_text('{"model_type": "bert"}')
    assert tokenize_names(AutoTokenizer.from_pretrained(tmp_path), ['кошка', 'dog']) == [[6], [5]]
