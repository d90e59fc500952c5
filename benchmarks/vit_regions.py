"""How often the region embeddings of OpenAI's ViT-B/16 name a true box correctly."""

import argparse
import json
from pathlib import Path

import torch
from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD
from PIL import Image, ImageOps
from torchvision.transforms.functional import normalize, to_tensor

from mmdet_ovext.models.clip import CLIPViT

MODEL = 'hf-hub:timm/vit_base_patch16_clip_224.openai'


def named_correctly(voc: Path, photos: int, side: int, last_block: str) -> list[bool]:
    """Name each box that is not difficult, in the first photos of ``voc / 'val.json'``."""
    data = json.loads((voc / 'val.json').read_bytes())
    ids, names = zip(*((c['id'], c['name']) for c in data['categories']), strict=True)
    backbone = CLIPViT(
        MODEL, image_size=side, out_indices=(), last_block=last_block, templates='a photo of a {}.'
    )
    text, results = backbone.text(names), []
    for photo in data['images'][:photos]:
        image = Image.open(voc / 'images' / photo['file_name']).convert('RGB')
        pixels = to_tensor(ImageOps.contain(image, (side, side)))
        pixels = normalize(pixels, OPENAI_DATASET_MEAN, OPENAI_DATASET_STD)
        _, regions = backbone(pixels[None], [pixels.shape[1:]])

        truth = [a for a in data['annotations'] if a['image_id'] == photo['id']]
        truth = [a for a in truth if not a['iscrowd']]
        boxes = torch.tensor([a['bbox'] for a in truth]) / torch.tensor(image.size * 2)
        boxes[:, 2:] += boxes[:, :2]
        picks = (regions.fine(boxes[None])[0] @ text.T).argmax(dim=1)
        results += [ids[pick] == a['category_id'] for pick, a in zip(picks, truth, strict=True)]
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('voc', type=Path, help='a folder with val.json and images/')
    parser.add_argument('--photos', type=int, default=36)
    parser.add_argument('--side', type=int, default=320)
    parser.add_argument('--last-block', nargs='+', default=['value', 'qq'])
    args = parser.parse_args()
    for last_block in args.last_block:
        results = named_correctly(args.voc, args.photos, args.side, last_block)
        print(f'{last_block} at {args.side} px: {sum(results)} of {len(results)} boxes')


if __name__ == '__main__':
    main()
