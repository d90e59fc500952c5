"""``--proposer`` with a tiny OWL-ViT of seeded random weights."""

import json
import shutil
import string

import numpy as np
import pytest
import torch
import transformers
from mmdet.structures.bbox import bbox_overlaps
from PIL import Image

from mmdet_ovext.apis.inference.loaded_model import LoadedModel
from mmdet_ovext.apis.pseudo_labels import owl, pseudo_label
from mmdet_ovext.formats import read_json, read_pseudo_labels
from mmdet_ovext.media.images import read_image
from mmdet_ovext.models.open_world import vocabulary
from mmdet_ovext.models.owl import OWLViT
from mmdet_ovext.storage import write_json
from ovext.cli import main

NAMES = ('cat', 'red_bus', 'dog', 'kettle')
TOWER = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
CONFIG = """
_base_ = [__import__('mmdet_ovext').config_path('sinks/owlvit-b32_bgfp.py')]
load_from = {folder!r}
model = dict(template='a {{}}')
resize = dict(type='Resize', scale=(64, 64))
test_dataloader = dict(dataset=dict(pipeline=[_base_.load_image, resize, _base_.pack]))
pseudo_labels = {settings}
"""
SETTINGS = dict(
    score_thr=0.56, full_weight_score=0.9, tile_side=1, filter=dict(max_per_image=50, nms_iou=1)
)
CRATE = [0, 0, 60, 50]


@pytest.fixture(scope='module', autouse=True)
def short_vocabulary(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('OVEXT_CACHE', str(tmp_path_factory.mktemp('cache')))
        patch.setattr(owl, 'GENERAL_NAMES', NAMES)
        yield


@pytest.fixture(scope='module')
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp('owl')
    letters = string.ascii_lowercase
    tokens = ['!', *letters, *(f'{c}</w>' for c in letters), '<|startoftext|>', '<|endoftext|>']
    (folder / 'vocab.json').write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / 'merges.txt').write_text('#version: 0.2\n')
    tokenizer = transformers.CLIPTokenizer.from_pretrained(folder, model_max_length=16)
    ends = dict(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
    network = transformers.OwlViTForObjectDetection(
        transformers.OwlViTConfig(
            text_config=dict(TOWER, vocab_size=len(tokenizer), **ends),
            vision_config=dict(TOWER, image_size=64, patch_size=16),
            projection_dim=16,
        )
    )
    generator = torch.Generator().manual_seed(0)
    for key, parameter in sorted(network.named_parameters()):
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.dim() > 1:
            parameter.data = noise / parameter[0].numel() ** 0.5
        else:
            parameter.data = 0.1 * noise + key.endswith('weight')
    network.save_pretrained(folder)
    transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(), tokenizer).save_pretrained(
        folder
    )
    return folder


@pytest.fixture(scope='module')
def finished(repository, tmp_path_factory):
    """Four photos of noise, of which the first has a base box and the last a novel one."""
    root = tmp_path_factory.mktemp('my data')
    (root / 'images').mkdir()
    for i, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 4, 6, 3), np.uint8)):
        Image.fromarray(pixels).resize((120, 80)).save(root / f'images/{i}.png')
    dataset = dict(
        images=[dict(id=i, file_name=f'{i}.png', width=120, height=80) for i in range(4)],
        categories=[dict(id=1, name='crate'), dict(id=2, name='pallet')],
        annotations=[
            dict(image_id=0, category_id=1, bbox=CRATE),
            dict(image_id=3, category_id=2, bbox=[30, 20, 40, 40]),
        ],
    )
    write_json(root / 'train.json', dataset)
    (root / 'owl.py').write_text(CONFIG.format(folder=str(repository), settings=SETTINGS))
    label(root)
    return root


@pytest.fixture
def root(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / 'copy')


def label(root, out='out', **options):
    options = {'novel_classes': ['pallet'], 'proposer': root / 'owl.py', **options}
    return pseudo_label(root / 'train.json', root / 'images', root / out, **options)


def test_labels_are_the_tokens_that_transformers_scores_above_the_threshold(finished):
    loaded = LoadedModel(finished / 'owl.py')
    text = loaded.model.processor.tokenizer(
        [f'a {name}'.replace('_', ' ') for name in NAMES], padding=True, return_tensors='pt'
    )
    labels = read_pseudo_labels(finished / 'out/pseudo.json', range(4), 'train.json')
    for image_id in (0, 1):
        pixels, _ = loaded.prepare(read_image(finished / f'images/{image_id}.png'), NAMES)
        with torch.no_grad():
            outputs = loaded.model.network(pixel_values=pixels[None], **text)
        scores, order = outputs.logits[0].amax(dim=1).sigmoid().sort(descending=True)
        centres, sides = outputs.pred_boxes[0, order].split(2, dim=1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).clamp(0, 1)
        boxes *= torch.tensor([120, 80, 120, 80])
        sides = boxes[:, 2:] - boxes[:, :2]
        kept = (scores > 0.56) & (sides.amax(dim=1) <= 8 * sides.amin(dim=1)) & (sides >= 1).all(1)
        if image_id == 0:
            iou, inside = (
                bbox_overlaps(boxes, torch.tensor([CRATE]), m)[:, 0] for m in ('iou', 'iof')
            )
            part = (iou > 0.3) | ((inside > 0.5) & (iou >= 0.1))
            assert (kept & part).any()
            kept &= ~part
        found = [box for box in labels if box.image_id == image_id]
        assert 0 < len(found) < len(scores)
        torch.testing.assert_close(
            torch.tensor([x.box for x in found]), boxes[kept], atol=0.02, rtol=0
        )
        weights = (scores[kept] / 0.9).clamp(max=1)
        assert [x.weight for x in found] == pytest.approx(weights.tolist(), abs=1e-4)


def test_tiles_add_small_boxes_in_the_pixels_of_the_photo(root, repository, monkeypatch):
    boxes = torch.tensor([[0.4, 0.4, 0.5, 0.5], [0.1, 0.6, 0.9, 0.9]])
    monkeypatch.setattr(owl, 'propose_objects', lambda *_: (boxes, torch.tensor([0.25, 0.75])))
    (root / 'owl.py').write_text(CONFIG.format(folder=str(repository), settings={}))
    label(root, 'tiled')
    found = [x for x in read_json(root / 'tiled/pseudo.json') if x['image_id'] == 1]
    assert [x['weight'] for x in found] == [1] + [0.5] * 5
    whole = [[12, 48, 96, 24], [48, 32, 12, 8]]
    tiles = [[x + 27.6, y + 26.4, 6.9, 6.6] for y in (0, 14) for x in (0, 51)]  # of 69 x 66
    np.testing.assert_allclose([x['bbox'] for x in found], whole + tiles, atol=0.02)


def test_the_command_writes_the_same_files_whatever_is_held_out(root, capsys):
    dataset = read_json(root / 'train.json')
    del dataset['annotations'][1], dataset['categories'][1]
    write_json(root / 'base.json', dataset)
    options = ['--images', root / 'images', '--proposer', root / 'owl.py', '--out']
    assert main(['pseudo-label', *map(str, [root / 'base.json', *options, root / 'again'])]) == 0
    assert 'No recall is given' in capsys.readouterr().out
    for name in ('pseudo.json', 'run.json', 'contact_sheet.jpg'):
        assert (root / 'again' / name).read_bytes() == (root / 'out' / name).read_bytes()

    held_out = [root / 'train.json', '--novel-classes', 'pallet', *options, root / 'out']
    assert main(['pseudo-label', *map(str, held_out)]) == 0
    assert 'No recall' not in capsys.readouterr().out
    report = read_json(root / 'out/report.json')
    [row] = report['rounds']
    assert (report['proposer'], row['novel_objects']) == ('OWLViT', 1)
    assert row['boxes'] == len(read_json(root / 'out/pseudo.json'))


def test_a_killed_run_goes_on_at_its_photo(root, monkeypatch):
    calls, token_features = [], OWLViT.token_features

    def killed_at_the_third(*args):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return token_features(*args)

    monkeypatch.setattr(OWLViT, 'token_features', killed_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        label(root, 'killed')
    assert not (root / 'killed/pseudo.json').exists()
    with pytest.raises(ValueError, match='differs in its base boxes'):
        label(root, 'killed', novel_classes=())
    for _ in range(2):
        label(root, 'killed')
        assert len(calls) == 5
    assert read_json(root / 'killed/pseudo.json') == read_json(root / 'out/pseudo.json')
    assert not (root / 'killed/proposals.journal').exists()


def test_a_folder_notices_other_settings_and_another_proposer(root, repository):
    before = (root / 'out/pseudo.json').read_bytes()
    (root / 'other.py').write_text(CONFIG.format(folder=str(repository), settings={}))
    with pytest.raises(ValueError, match='differs in its config'):
        label(root, proposer=root / 'other.py')
    record = read_json(root / 'out/run.json')
    del record['proposer']  # as release 0.3.0 wrote it
    write_json(root / 'out/run.json', record)
    with pytest.raises(ValueError, match='a run of the proposer oln, not OWLViT'):
        label(root)
    assert (root / 'out/pseudo.json').read_bytes() == before


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(rounds=2), r'leave out rounds \(--rounds\)'),
        (dict(config='a.py', seeds='a.json'), r'config \(--config\) and seeds \(--seeds\)'),
        (dict(soco_weights='a.pth'), '--soco'),
        (dict(proposer='owl'), "unknown proposer 'owl': give oln, owlvit-b32"),
        (dict(proposer='ov-dquo-mini'), 'ov-dquo-mini cannot be a proposer'),
    ],
)
def test_bad_options_write_nothing(finished, options, message):
    with pytest.raises(ValueError, match=message):
        label(finished, 'bad', **options)
    assert not (finished / 'bad').exists()


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        (dict(boxes_per_image=2), 'boxes_per_image.* unknown'),
        (dict(full_weight_score=0), 'full_weight_score'),
        (dict(filter=dict(min_area=2000)), 'not pixels'),
    ],
)
def test_bad_settings(root, repository, settings, message):
    (root / 'owl.py').write_text(CONFIG.format(folder=str(repository), settings=settings))
    with pytest.raises(ValueError, match=f'owl.py: pseudo_labels: .*{message}'):
        label(root, 'bad')


def test_the_vocabulary_is_embedded_in_batches_and_once(finished, monkeypatch):
    model = LoadedModel(finished / 'owl.py').model
    names = ['ox', 'tin_can', 'yak', 'elk', 'emu']
    expected, batches = torch.stack(model.embed_names(names)), []
    monkeypatch.setattr(vocabulary, 'SENTENCES_PER_BATCH', 2)
    clip = model.network.owlvit
    clip.text_projection.register_forward_hook(lambda _, __, rows: batches.append(len(rows)))
    for _ in range(2):
        torch.testing.assert_close(vocabulary.embed_vocabulary(model, names), expected)
        assert batches == [1, 1, 2, 1]  # by length, and then from the cache
    clip.text_projection.weight.data.neg_()
    torch.testing.assert_close(vocabulary.embed_vocabulary(model, names), -expected)
