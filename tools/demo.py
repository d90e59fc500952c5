"""Ask three trained models for things that are in some real photos, and for things that are not."""

import argparse
from importlib.resources import files
from pathlib import Path

from mmdet_ovext.apis import OVInferencer, describe, read_image
from mmdet_ovext.apis.attention import attention_picture
from mmdet_ovext.visualization import draw_detections

# Photos inside scikit-image's wheel: the classes that each holds, and classes that it does not.
PHOTOS = {
    'chelsea.png': (['cat'], ['bus', 'bird']),
    'astronaut.png': (['astronaut', 'person'], ['cow', 'sofa']),
    'motorcycle_left.png': (['motorbike'], ['horse', 'boat']),
    'coffee.png': (['coffee cup'], ['dog', 'car']),
    'rocket.jpg': (['rocket'], ['cat', 'train']),
}
DOWNLOADS = {'owlvit-b32': 'its weights', 'ov-dquo-mini': 'its CLIP backbone'}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--out', type=Path, default='outputs/demo', help='default: %(default)s')
    out_dir = parser.parse_args().out
    out_dir.mkdir(parents=True, exist_ok=True)

    for model, download in DOWNLOADS.items():
        print(f'\nLoading {model}. The first run downloads {download}.')
        show_model(model, out_dir)
    show_sinks(out_dir)
    print(f'\nPictures are in {out_dir}. Try your own photos:')
    print('  ovext detect PHOTO --classes NAME...')


def show_model(model: str, out_dir: Path) -> None:
    inferencer = OVInferencer(model)
    print(f'Each class is asked on its own; a box must score above {inferencer.score_thr:g}.')

    missed = false_alarms = 0
    for file_name, (present, absent) in PHOTOS.items():
        image = read_image(str(files('skimage.data') / file_name))
        [result] = inferencer(image, classes=present + absent, per_class=True)
        found = result.pred_instances
        picture = out_dir / f'{Path(file_name).stem}-{model}.jpg'
        draw_detections(image, found).save(picture, quality=90)

        print(f'\n{file_name}')
        for label, name in enumerate(present + absent):
            truth = 'there' if name in present else 'not there'
            print(f'  {f"{name} ({truth})":<20} found: {describe(found[found.labels == label])}')
        missed += len(set(present) - set(found.label_names))
        false_alarms += len(set(absent) & set(found.label_names))

    there, not_there = (sum(map(len, lists)) for lists in zip(*PHOTOS.values(), strict=True))
    print(f'\nFound {there - missed} of the {there} classes that are there.')
    print(f'Raised a false alarm on {false_alarms} of the {not_there} that are not.')


def show_sinks(out_dir: Path) -> None:
    print('\nLoading gdino-mini, an early-fusion model. The first run downloads BERT.')
    inferencer = OVInferencer('gdino-mini')
    print(
        f'A cat is asked for a cat and a tractor; a box must score above {inferencer.score_thr:g}.'
    )
    image, names = read_image(str(files('skimage.data') / 'chelsea.png')), ('cat', 'tractor')
    variants = {'without': None, 'with': inferencer.settings['sinks']}
    results = inferencer.compare_sinks(image, names, list(variants.values()), per_class=True)
    for variant, result in zip(variants, results, strict=True):
        found = result.pred_instances[result.pred_instances.scores > inferencer.score_thr]
        print(f'  {f"{variant} sinks":<20} found: {describe(found)}')
        draw_detections(image, found).save(out_dir / f'{variant}-sinks.jpg', quality=90)
    attention_picture(inferencer, image, names, per_class=True).save(out_dir / 'attention.png')


if __name__ == '__main__':
    main()
