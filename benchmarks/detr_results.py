"""Write DETR's answers on VOC as a results file: a closed-set reference for ``ovext benchmark``.

DETR was trained on COCO, which has all 20 classes. It reads no prompt, so one pass answers all.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image
from torchvision.ops import box_convert
from tqdm import tqdm
from transformers import AutoImageProcessor, DetrForObjectDetection

from mmdet_ovext.formats import read_annotations
from mmdet_ovext.storage import write_json

MODEL = 'facebook/detr-resnet-50'
COCO_NAMES = dict(
    aeroplane='airplane',
    diningtable='dining table',
    motorbike='motorcycle',
    pottedplant='potted plant',
    sofa='couch',
    tvmonitor='tv',
)
SCORE_FLOOR = 0.001


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('voc', type=Path, help='the folder of val.json and images/')
    parser.add_argument('out', type=Path)
    parser.add_argument('--size', type=int, default=800, help='short side; default: %(default)s')
    args = parser.parse_args()

    dataset = read_annotations(args.voc / 'val.json')
    size = dict(shortest_edge=args.size, longest_edge=1333)
    processor = AutoImageProcessor.from_pretrained(MODEL, size=size)
    model = DetrForObjectDetection.from_pretrained(MODEL)
    assert model.config.id2label is not None
    label_of = {name: label for label, name in model.config.id2label.items()}
    categories = dataset['categories']
    labels = [label_of[COCO_NAMES.get(c['name'], c['name'])] for c in categories]

    results = []
    for image in tqdm(dataset['images'], disable=None):
        photo = Image.open(args.voc / 'images' / image['file_name']).convert('RGB')
        output = model(**processor(photo, return_tensors='pt'))
        scores = output.logits[0].softmax(1)[:, labels]  # (Q, C)
        boxes = box_convert(output.pred_boxes[0], 'cxcywh', 'xywh') * torch.tensor(photo.size * 2)
        results += [
            dict(
                image_id=image['id'],
                category_id=categories[index]['id'],
                bbox=boxes[query].tolist(),
                score=scores[query, index].item(),
            )
            for query, index in (scores > SCORE_FLOOR).nonzero().tolist()
        ]
    write_json(args.out, results)


if __name__ == '__main__':
    main()
