"""Ask the shipped model for things that are in some real photos, and for things that are not."""

import argparse
from importlib.resources import files
from pathlib import Path

from mmdet_ovext.apis import OVInferencer, describe, read_image
from mmdet_ovext.visualization import draw_detections

MODEL = 'ov-dquo-mini'
# Photos inside scikit-image's wheel: the classes that each holds, and classes that it does not.
PHOTOS = {
    'chelsea.png': (['cat'], ['bus', 'bird']),
    'astronaut.png': (['astronaut', 'person'], ['cow', 'sofa']),
    'motorcycle_left.png': (['motorbike'], ['horse', 'boat']),
    'coffee.png': (['coffee cup'], ['dog', 'car']),
    'rocket.jpg': (['rocket'], ['cat', 'train']),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--out', type=Path, default='outputs/demo', help='default: %(default)s')
    out_dir = parser.parse_args().out
    out_dir.mkdir(parents=True, exist_ok=True)

    print(f'Loading {MODEL}. The first run downloads its CLIP backbone.')
    inferencer = OVInferencer(MODEL)
    print(f'Each class is asked on its own; a box must score above {inferencer.score_thr:g}.')

    missed = false_alarms = 0
    for file_name, (present, absent) in PHOTOS.items():
        image = read_image(str(files('skimage.data') / file_name))
        [result] = inferencer(image, classes=present + absent, per_class=True)
        found = result.pred_instances
        draw_detections(image, found).save(out_dir / f'{Path(file_name).stem}.jpg', quality=90)

        print(f'\n{file_name}')
        for label, name in enumerate(present + absent):
            truth = 'there' if name in present else 'not there'
            print(f'  {f"{name} ({truth})":<20} found: {describe(found[found.labels == label])}')
        missed += len(set(present) - set(found.label_names))
        false_alarms += len(set(absent) & set(found.label_names))

    there, not_there = (sum(map(len, lists)) for lists in zip(*PHOTOS.values(), strict=True))
    print(f'\nFound {there - missed} of the {there} classes that are there.')
    print(f'Raised a false alarm on {false_alarms} of the {not_there} that are not.')
    print(f'Pictures are in {out_dir}. Try your own: ovext detect PHOTO --classes NAME...')


if __name__ == '__main__':
    main()
