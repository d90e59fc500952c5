import socket
import ssl

import pytest

from mmdet_ovext.models.clip import CLIPResNet
from mmdet_ovext.models.grounding import BlockBert


def clip_width():
    return CLIPResNet('hf-hub:timm/resnet50_clip.openai').net.output_dim


def bert_width():
    options = dict(pad_to_max=False, use_sub_sentence_represent=True)
    return BlockBert('google-bert/bert-base-uncased', ['.'], **options).table.size(1)


@pytest.mark.parametrize(('load', 'width'), [(clip_width, 1024), (bert_width, 768)])
def test_a_downloaded_model_loads_without_the_network(load, width, monkeypatch):
    load()
    for method in ('connect', 'send', 'sendall'):  # a pooled connection would skip the first
        for owner in (socket.socket, ssl.SSLSocket):
            monkeypatch.setattr(owner, method, lambda *args: pytest.fail('the network was used'))
    assert load() == width
