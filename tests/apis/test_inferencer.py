import itertools

import numpy as np
import pytest
import torch
from mmengine.config import Config
from PIL import Image
from safetensors.torch import save_file

from mmdet_ovext.apis import OVInferencer

RED, GREEN, BLUE = [10, 20, 50, 60], [60, 0, 80, 30], [120, 50, 200, 90]


@pytest.fixture
def inferencer(color_model):
    return OVInferencer(color_model(), device='cpu')


def test_every_kind_of_input_gives_the_same_upright_boxes(inferencer, patches, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    patches.rotate(90, expand=True).save(tmp_path / 'turned.png', exif=exif)
    path = tmp_path / 'turned.png'
    sources = [path, str(path), tmp_path, patches, np.asarray(patches)[..., ::-1]]

    together = inferencer(iter(sources), classes=['Blue', 'cat', 'red'])
    alone = [inferencer(source, classes=['Blue', 'cat', 'red']) for source in sources]
    assert [sample.img_path for sample in together] == [str(path)] * 3 + [None] * 2
    for sample in together + [only for [only] in alone]:
        found = sample.pred_instances
        assert sample.ori_shape == (100, 200)
        assert found.bboxes.tolist() == [RED, BLUE]
        assert found.scores.tolist() == pytest.approx([0.9, 0.6])
        assert found.labels.tolist() == [2, 0]
        assert found.label_names == ['red', 'Blue']
    assert inferencer([], classes='red') == []


@pytest.mark.parametrize(
    'score_thr, boxes',
    [(None, [RED, BLUE]), (0, [RED, BLUE, GREEN]), (0.25, [RED, BLUE]), (0.7, [RED]), (1, [])],
)
def test_boxes_must_score_above_the_threshold(inferencer, patches, score_thr, boxes):
    [sample] = inferencer(patches, classes=['red', 'green', 'blue'], score_thr=score_thr)
    assert sample.pred_instances.bboxes.tolist() == boxes
    assert len(sample.pred_instances.label_names) == len(boxes)


def test_finding_nothing_is_well_formed(inferencer, patches):
    found = inferencer(patches, classes='bear')[0].pred_instances
    assert (found.bboxes.shape, found.scores.shape, found.label_names) == ((0, 4), (0,), [])


def test_per_class_is_honoured_or_refused(inferencer, color_model, patches):
    assert inferencer(patches, classes='red', per_class=True)[0].answered_per_class
    deaf = OVInferencer(color_model(**{'model.takes_per_class': False}))
    with pytest.raises(ValueError, match='ColorDetector does not support per_class'):
        deaf(patches, classes='red', per_class=True)


def test_a_closed_set_detector_is_refused(color_model, patches):
    closed = OVInferencer(color_model(**{'model.takes_names': False}))
    with pytest.raises(ValueError, match='not open-vocabulary'):
        closed(patches, classes='red')


def test_nan_is_an_error_not_an_empty_photo(color_model, patches):
    with pytest.raises(ValueError, match='colors.safetensors: .*NaN'):
        OVInferencer(color_model(scores=[float('nan')] * 3))(patches, classes='red')


def test_the_pipeline_is_found_inside_dataset_wrappers(color_model, patches):
    dataset = Config.fromfile(color_model()).to_dict()['test_dataloader']['dataset']
    wrapped = dict(_delete_=True, dataset=dict(datasets=[dataset]))
    inferencer = OVInferencer(color_model(**{'test_dataloader.dataset': wrapped}))
    [sample] = inferencer(patches, classes='red')
    assert sample.img_shape == (200, 400) and sample.pred_instances.bboxes.tolist() == [RED]
    with pytest.raises(ValueError, match='must start with LoadImageFromFile'):
        OVInferencer(color_model(**{'test_dataloader.dataset.pipeline': []}))


@pytest.mark.parametrize('key', ['model.type', 'model.typo'])
def test_a_config_that_does_not_build_is_named(color_model, key):
    with pytest.raises(ValueError, match='colors.py: the config does not build'):
        OVInferencer(color_model(**{key: 'Unheard'}))


def test_weights_must_fit(color_model, tmp_path):
    save_file({'other.weight': torch.ones(3, 1)}, tmp_path / 'other.safetensors')
    with pytest.raises(ValueError, match='other.safetensors'):
        OVInferencer(color_model(), weights=tmp_path / 'other.safetensors')


@pytest.mark.parametrize(
    'options, message',
    [
        (dict(sinks=8), 'has no attention sinks'),
        (dict(sink_init='mean'), 'has no attention sinks'),
        (dict(sink_discard='pair'), 'has no attention sinks'),
        (dict(precision='fp16'), "got 'fp16'"),
        (dict(device='gpu'), "device 'gpu' cannot be used"),
    ],
)
def test_bad_model_options(color_model, options, message):
    with pytest.raises(ValueError, match=message):
        OVInferencer(color_model(), **options)


@pytest.mark.parametrize('score_thr', [-0.1, 30, float('nan')])
def test_bad_thresholds(inferencer, patches, score_thr):
    with pytest.raises(ValueError, match='between 0 and 1'):
        inferencer(patches, classes='red', score_thr=score_thr)


def test_bf16_needs_the_instructions_and_returns_fp32(color_model, patches, monkeypatch):
    capabilities = dict(avx2=True, avx512_f=True, avx512_bf16=False)
    monkeypatch.setattr(torch.cpu, 'get_capabilities', lambda: capabilities, raising=False)
    with pytest.raises(ValueError, match='CPU device has no bf16 instructions'):
        OVInferencer(color_model(), device='cpu', precision='bf16')

    capabilities['avx512_bf16'] = True
    inferencer = OVInferencer(color_model(), device='cpu', precision='bf16')
    found = inferencer(patches, classes='red')[0].pred_instances
    assert found.scores.tolist() == [0.8984375]  # 0.9 rounded to bf16: autocast was on
    assert found.scores.dtype == found.bboxes.dtype == torch.float32


def test_it_is_quiet_and_leaves_no_files(color_model, patches, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    OVInferencer(color_model())(patches, classes='red')
    assert tuple(capfd.readouterr()) == ('', '')
    assert list(tmp_path.iterdir()) == []


def test_the_fingerprint_goes_by_content(inferencer, color_model):
    def changes(**options):
        other = OVInferencer(color_model(**options)).fingerprint
        return [key for key, value in inferencer.fingerprint.items() if other[key] != value]

    assert changes(work_dir='elsewhere') == []  # and each model is in a folder of its own
    assert changes(scores=(0.9, 0.25, 0.61)) == ['weights']
    assert changes(**{'model.data_preprocessor.bgr_to_rgb': False}) == ['config']
    unscaled = [dict(type='LoadImageFromFile'), dict(type='PackDetInputs')]
    assert changes(**{'test_dataloader.dataset.pipeline': unscaled}) == ['config']


def test_comparing_sinks_needs_a_model_that_takes_them(inferencer):
    with pytest.raises(ValueError, match='colors.py cannot take attention sinks'):
        inferencer.compare_sinks(np.zeros((8, 8, 3), np.uint8), ('red',), [None])


def test_a_video_gives_a_sample_per_frame(inferencer, patches, film):
    path = film('a.mkv', [patches, patches, Image.new('RGB', patches.size), patches, patches])
    samples = inferencer(path.parent, classes='red', frame_stride=2)
    assert [(x.img_path, x.frame, x.seconds) for x in samples] == [
        (str(path), index, index / 10) for index in (0, 2, 4)
    ]
    assert [x.pred_instances.bboxes.tolist() for x in samples] == [[RED], [], [RED]]
    with pytest.raises(ValueError, match='frame stride .* got 0'):
        inferencer(path, classes='red', frame_stride=0)


def test_a_stream_checks_at_once_and_reads_on_demand(inferencer, patches):
    with pytest.raises(ValueError, match='repeated'):
        inferencer.stream([], ['red', 'Red'])
    endless = inferencer.stream(itertools.repeat(patches), 'red')
    assert next(endless).pred_instances.bboxes.tolist() == [RED]


def test_supervision_reads_the_results(inferencer, patches):
    supervision = pytest.importorskip('supervision')
    samples = inferencer([patches, Image.new('RGB', (50, 50))], classes=['blue', 'red'])
    found, nothing = map(supervision.Detections.from_mmdetection, samples)
    assert (found.xyxy.tolist(), found.class_id.tolist()) == ([RED, BLUE], [1, 0])
    assert found.confidence.tolist() == pytest.approx([0.9, 0.6]) and len(nothing) == 0


def test_a_large_table_that_the_weights_lack_is_drawn(grounding_config, tmp_path):
    config = Config.fromfile(grounding_config)
    config.model.bbox_head.num_classes = 1203  # LVIS: the table of denoising labels no longer fits
    (tmp_path / 'lvis.py').write_text(config.pretty_text)
    table = OVInferencer(tmp_path / 'lvis.py').model.dn_query_generator.label_embedding.weight
    assert table.shape == (1203, 256)
    assert table.std().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize('classes', ['red . blue .', 'red,blue'])
def test_several_classes_in_one_string_are_refused(color_model, patches, classes):
    with pytest.raises(ValueError, match='looks like several classes: give each'):
        OVInferencer(color_model())(patches, classes)
