"""What OWL-ViT learns from a few labelled photos: AP50 on the others, over several draws.

Every fourth photo, by file name, is the development part, on which the settings were chosen.
The draws come from the other photos.
"""

import time
from pathlib import Path

import numpy as np
import torch
from mmdet.evaluation import eval_map
from torchvision.ops import box_convert

from mmdet_ovext.formats import read_annotations
from mmdet_ovext.media.images import read_image
from mmdet_ovext.models.owl import Example, teach
from mmdet_ovext.prompts import plain_name

from .owl_features import Encoder, make_parser

DEVELOPMENT_STRIDE = 4


def read_examples(encoder: Encoder, dataset: dict, images: Path) -> list[Example]:
    category_ids = [category['id'] for category in dataset['categories']]
    examples = []
    for image in sorted(dataset['images'], key=lambda image: image['file_name']):
        own = [box for box in dataset['annotations'] if box['image_id'] == image['id']]
        boxes = box_convert(torch.tensor([box['bbox'] for box in own]).view(-1, 4), 'xywh', 'xyxy')
        examples.append(
            Example(
                encoder(read_image(images / Path(image['file_name']).name)),
                boxes / torch.tensor([image['width'], image['height']] * 2),
                torch.tensor([category_ids.index(box['category_id']) for box in own]),
            )
        )
    return examples


def answer(encoder: Encoder, example: Example, queries: dict, lessons: dict) -> list[np.ndarray]:
    """Return each name's rows of box and score."""
    taught = [lessons.get(name) for name in queries]
    found = encoder.model.detect(example.features, list(queries.values()), taught, floor=1e-3)
    rows = torch.column_stack([found.bboxes.clamp(0, 1), found.scores])
    return [rows[found.labels == label].numpy() for label in range(len(queries))]


def measure(answers: list, examples: list[Example], threshold: float) -> list[float]:
    """Return the mean AP50, and the precision and recall of all boxes above the threshold."""
    truths = [dict(bboxes=x.boxes.numpy(), labels=x.labels.numpy()) for x in examples]
    ap50, _ = eval_map(answers, truths, logger='silent', nproc=1)
    shown = [[rows[rows[:, 4] > threshold] for rows in photo] for photo in answers]
    _, classes = eval_map(shown, truths, logger='silent', nproc=1)
    true = sum(c['recall'].max(initial=0) * c['num_gts'] for c in classes)
    boxes, objects = (sum(c[key] for c in classes) for key in ('num_dets', 'num_gts'))
    return [ap50, true / max(boxes, 1), true / objects]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument('annotations')
    parser.add_argument('images', type=Path)
    parser.add_argument('--photos', type=int, default=5, help='to learn from')
    parser.add_argument('--draws', type=int, default=5)
    parser.add_argument('--names', nargs='+', help="in place of the annotations' own")
    args = parser.parse_args()

    encoder = Encoder(args.precision)
    dataset = read_annotations(args.annotations, images=args.images)
    examples = read_examples(encoder, dataset, args.images)
    names = [plain_name(name) for name in args.names or (c['name'] for c in dataset['categories'])]
    queries = dict(zip(names, encoder.model.embed_names(names), strict=True))
    fresh = [index for index in range(len(examples)) if index % DEVELOPMENT_STRIDE]

    def report(title: str, lessons: dict, learned: list[int]) -> list[float]:
        answers = [answer(encoder, example, queries, lessons) for example in examples]
        row = []
        for pool in (range(len(examples)), fresh):
            rest = [index for index in pool if index not in learned]
            chosen = [answers[i] for i in rest], [examples[i] for i in rest]
            row += measure(*chosen, encoder.inferencer.score_thr)
        print(title, np.round(row, 3), flush=True)
        return row

    print('AP50, precision and recall on all other photos, then outside the development part')
    report('names alone', {}, [])
    rng, rows = np.random.default_rng(0), []
    for draw in range(args.draws):
        learned = rng.choice(fresh, args.photos, replace=False).tolist()
        start = time.process_time()
        lessons = teach(queries, [examples[index] for index in learned])
        seconds = time.process_time() - start
        rows.append(report(f'draw {draw}, fitted in {seconds:.1f} CPU seconds', lessons, learned))
    print('mean', np.mean(rows, axis=0).round(3))


if __name__ == '__main__':
    main()
