"""BackgroundFPMetric on mmdet's own datasets, whose labels are the oracle for ours."""

import json

import pytest
import torch
from mmdet.registry import DATASETS, METRICS
from mmengine.hub import get_config

from mmdet_ovext.apis.scoring import score_results

BOX = [2, 2, 10, 10]


def coco(**changes):
    """Image 1 has a dog, image 2 a cat, and image 3 nothing."""
    return dict(
        dict(
            info={},
            images=[dict(id=i, file_name=f'{i}.jpg', width=16, height=16) for i in (1, 2, 3)],
            categories=[dict(id=9, name='dog'), dict(id=6, name='bus'), dict(id=4, name='cat')],
            annotations=[
                dict(id=i, image_id=i, category_id=c, bbox=[2, 2, 8, 8], area=64, iscrowd=0)
                for i, c in ((1, 9), (2, 4))
            ],
        ),
        **changes,
    )


def samples_of(dataset, num_labels):
    """One box for each label. It scores 0.9 if the dataset has the label there, and else 0.3."""
    for item in map(dataset.get_data_info, range(len(dataset))):
        true = [box['bbox_label'] for box in item['instances'] if not box['ignore_flag']]
        found = dict(
            bboxes=torch.tensor([BOX] * num_labels).float(),
            scores=torch.tensor([0.9 if label in true else 0.3 for label in range(num_labels)]),
            labels=torch.arange(num_labels),
        )
        truth = dict(labels=torch.tensor(true, dtype=torch.long))
        yield dict(img_id=item['img_id'], pred_instances=found, gt_instances=truth)


@pytest.fixture
def evaluate(tmp_path):
    """Return the keys, having checked that ``ovext score`` gives them for the same boxes."""

    def evaluate(kind, path, num_labels, spoil=dict, **options):
        options.setdefault('data_prefix', dict(img=''))
        dataset = DATASETS.build(dict(type=kind, ann_file=str(path), test_mode=True, **options))
        outfile = tmp_path / 'boxes.json'
        metric = METRICS.build(
            dict(type='BackgroundFPMetric', ann_file=str(path), outfile=str(outfile))
        )
        metric.dataset_meta = dataset.metainfo
        metric.process(None, list(map(spoil, samples_of(dataset, num_labels))))
        keys = {k.removeprefix('bgfp/'): v for k, v in metric.evaluate(len(dataset)).items()}
        assert keys == score_results(outfile, path)
        return keys

    return evaluate


def counts(keys):
    return keys['positive_prompts'], keys['negative_prompts'], keys['boxes_score0.25']


@pytest.mark.parametrize('classes', [('dog', 'cat'), ('cat', 'dog')])
def test_coco_labels_follow_the_file(classes, evaluate, save):
    keys = evaluate('CocoDataset', save('no-suffix', coco()), 2, metainfo=dict(classes=classes))
    assert counts(keys) == (2, 4, 4)  # the bus is no class of the detector
    assert keys['thr_fpr0.05'] == pytest.approx(0.3) and keys['AP_fpr0.05'] == pytest.approx(1)


def test_a_parent_category_takes_a_label_but_is_no_prompt(evaluate, save):
    children = [dict(id=i, name=n, supercategory='pets') for i, n in ((4, 'cat'), (9, 'dog'))]
    path = save('a.json', coco(categories=[dict(id=0, name='pets'), *children]))
    keys = evaluate('CocoDataset', path, 3, metainfo=dict(classes=('pets', 'cat', 'dog')))
    assert counts(keys) == (2, 4, 4) and keys['AP_fpr0.05'] == pytest.approx(1)


def test_lvis_counts_only_classes_known_to_be_absent(evaluate, save):
    dataset = coco()
    for image, absent in zip(dataset['images'], ([6], [], []), strict=True):
        url = f'http://images.cocodataset.org/val2017/{image["file_name"]}'
        image.update(coco_url=url, neg_category_ids=absent, not_exhaustive_category_ids=[])
    keys = evaluate('LVISV1Dataset', save('a.json', dataset), 3)
    assert counts(keys) == (2, 1, 1) and keys['images'] == 2
    assert keys['AP_fpr0.05'] == pytest.approx(1)


def test_voc_labels_follow_the_classes_and_a_difficult_box_is_not_absent(evaluate, tmp_path):
    corners = '<xmin>3</xmin><ymin>3</ymin><xmax>11</xmax><ymax>11</ymax>'
    objects = {'2008_000001': ('dog', 0), '2008_000002': ('cat', 1), '2008_000003': ('cat', 0)}
    (tmp_path / 'Annotations').mkdir()
    for stem, (name, difficult) in objects.items():
        (tmp_path / f'Annotations/{stem}.xml').write_text(
            '<annotation><size><width>16</width><height>16</height></size>'
            f'<object><name>{name}</name><difficult>{difficult}</difficult>'
            f'<bndbox>{corners}</bndbox></object></annotation>'
        )
    (listing := tmp_path / 'ImageSets/Main/test.txt').parent.mkdir(parents=True)
    listing.write_text('\n'.join(objects))
    options = dict(data_prefix=dict(sub_data_root=str(tmp_path)))
    keys = evaluate('VOCDataset', listing, 2, metainfo=dict(classes=('dog', 'cat')), **options)
    assert counts(keys) == (3, 3, 3)
    assert keys['AP_fpr0.05'] == pytest.approx(1)  # though the difficult cat is cut off
    assert counts(evaluate('VOCDataset', listing, 20, **options)) == (3, 57, 57)


def test_the_boxes_that_vocdataset_trains_on_are_perfect_answers(shared, tmp_path):
    root = shared / 'voc12_xml/VOC2012'
    listing, outfile = str(root / 'ImageSets/Main/val.txt'), tmp_path / 'boxes.json'
    options = dict(ann_file=listing, data_prefix=dict(sub_data_root=str(root)), test_mode=True)
    dataset = DATASETS.build(dict(type='VOCDataset', **options))
    metric = METRICS.build(dict(type='BackgroundFPMetric', ann_file=listing, outfile=str(outfile)))
    metric.dataset_meta = dataset.metainfo
    for item in map(dataset.get_data_info, range(len(dataset))):
        boxes, labels = ([box[key] for box in item['instances']] for key in ('bbox', 'bbox_label'))
        found = dict(bboxes=torch.tensor(boxes).float(), scores=[1] * len(boxes), labels=labels)
        metric.process(None, [dict(img_id=item['img_id'], pred_instances=found)])
    assert metric.evaluate(len(dataset))['bgfp/AP'] == pytest.approx(1)
    written = sorted(box['bbox'] for box in json.loads(outfile.read_text()))
    assert written == sorted(box['bbox'] for box in metric.annotations['annotations'])


def test_real_voc_and_lvis_files(evaluate, shared):
    root = shared / 'voc12_xml/VOC2012'
    options = dict(data_prefix=dict(sub_data_root=str(root)))
    keys = evaluate('VOCDataset', root / 'ImageSets/Main/val.txt', 20, **options)
    assert keys['images'] == 30 and keys['positive_prompts'] + keys['negative_prompts'] == 600
    keys = evaluate('LVISV1Dataset', shared / 'lvis/lvis_val_100.json', 1230)
    assert keys['negative_prompts'] == keys['boxes_score0.25'] == 942


@pytest.mark.parametrize(
    ('spoil', 'message'),
    [
        (dict(text=('dog', 'cat')), 'all classes together is another protocol'),
        (dict(token_positive_map={1: [1]}), 'all classes together is another protocol'),
        (dict(gt_instances=dict(labels=torch.tensor([1]))), 'image 1: .*same ann_file'),
        (dict(img_id=7), 'image 7: unknown image id'),
    ],
)
def test_samples_that_would_score_wrongly_are_refused(spoil, message, evaluate, save):
    path, options = save('a.json', coco()), dict(metainfo=dict(classes=('dog', 'cat')))
    with pytest.raises(ValueError, match=message):
        evaluate('CocoDataset', path, 2, lambda sample: sample | spoil, **options)


def test_classes_must_fit_the_detector_and_the_file(evaluate, save):
    path = save('a.json', coco())
    with pytest.raises(ValueError, match='label outside the 2 classes of its dataset'):
        evaluate('CocoDataset', path, 3, metainfo=dict(classes=('dog', 'cat')))
    with pytest.raises(ValueError, match="unknown class 'person'"):
        evaluate('CocoDataset', path, 80)


@pytest.mark.parametrize(
    'config',
    [
        'retinanet/retinanet_r18_fpn_1x_coco.py',
        'rtmdet/rtmdet_l_8xb32-300e_coco.py',
        'pascal_voc/retinanet_r50_fpn_1x_voc0712.py',
        'lvis/mask-rcnn_r50_fpn_sample1e-3_ms-1x_lvis-v1.py',
    ],
)
def test_options_inherited_from_mmdets_evaluators_do_no_harm(config, tmp_path):
    (path := tmp_path / 'a.json').write_text(json.dumps(coco()))
    inherited = get_config(f'mmdet::{config}').test_evaluator
    settings = dict(inherited, type='BackgroundFPMetric', ann_file=str(path))
    assert len(METRICS.build(settings).annotations['images']) == 3
    with pytest.raises(ValueError, match='remove format_only'):
        METRICS.build(dict(settings, format_only=True))
