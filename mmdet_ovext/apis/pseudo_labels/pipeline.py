"""Rounds of training OLN, proposing boxes and weighing them."""

import logging
import random
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from mmengine.registry import init_default_scope

from ...formats import FilePath, read_annotations, read_pseudo_labels, with_local_names
from ...formats.pseudo_labels import Proposal, UnknownBox, read_proposals
from ...media.images import read_image
from ...paths import config_path
from ...storage import atomic_write, check_outputs, hash_file, hash_json, write_json
from ...visualization.contact_sheet import contact_sheet, draw_tile
from . import stages
from .folder import FORMAT_VERSION, claim_folder
from .photos import Photos, by_image, known_objects
from .report import novel_objects, score_estimator, score_labels
from .settings import choose_classes, hash_settings, read_settings, settings_for_folder

logger = logging.getLogger(__name__)

DEFAULT_CONFIG = 'open_world/oln-mini_clip-r50_ov-voc.py'
LABELS, WEIGHTS, ESTIMATOR = 'pseudo.json', 'oln.pth', 'estimator.pth'
PHOTOS_ON_SHEET = 36


def pseudo_label(
    ann_path: FilePath,
    images: FilePath | None,
    out_dir: FilePath,
    *,
    novel_classes: Sequence[str] = (),
    base_classes: Sequence[str] | None = None,
    rounds: int = 2,
    config: FilePath | None = None,
    soco_weights: FilePath | None = None,
    seeds: FilePath | None = None,
) -> dict:
    """Find the objects that have no base box, and write them to ``pseudo.json`` in ``out_dir``.

    Stages that ``out_dir`` already holds are kept, so the same call resumes a killed run, and one
    with more ``rounds`` extends a finished run.

    Args:
        ann_path: Annotations. Of a data set with subsets, ``train`` is used.
        images: The folder of the photos, or None if the format says where they are.
        out_dir: Also receives each round's files, a contact sheet and the report.
        novel_classes: Held out, as are categories whose ``split`` is ``'novel'``. Only the report
            sees their boxes.
        base_classes: By default all the others.
        rounds: How often OLN is trained.
        config: An OLN config with ``pseudo_labels`` settings; by default the mini one.
        soco_weights: Initial weights for a config with a ResNet and an FPN.
        seeds: A COCO results list of unknown boxes for the first round to train on.

    Returns:
        The report, as written to ``report.json``.

    Raises:
        FileNotFoundError: A file or a photo is missing.
        ValueError: An input is malformed, or ``out_dir`` holds a run made from other inputs.
    """
    if rounds < 1:
        raise ValueError(f'rounds must be at least 1, got {rounds}')
    dataset = read_annotations(ann_path, subset='train', images=images)
    dataset = with_local_names(dataset, images, ann_path)
    out, images = Path(out_dir).absolute(), Path(dataset['photo_folder'])
    base, novel = choose_classes(dataset, ann_path, base_classes, novel_classes)
    config = config or config_path(DEFAULT_CONFIG)
    known = known_objects(dataset, base, ann_path)
    settings = settings_for_folder(read_settings(config), out)
    photos = Photos(known, out / 'known.json', Path(images).absolute(), settings)
    seed_boxes = None if seeds is None else read_proposals(seeds, photos.sizes, ann_path)
    if soco_weights:
        photos.config.model.soco_weights = str(soco_weights)
    given = [path for path in (ann_path, config, soco_weights, seeds) if path]
    check_outputs({}, [*given, images], folder=out)
    logger.info('Classes: %d to learn from, %d held out', len(base), len(novel))
    with claim_folder(out, _fingerprint(photos, seed_boxes, ann_path)) as resumes:
        if not resumes:
            photos.check()
        write_json(photos.known_file, known)
        folders = _run_rounds(photos, out, rounds, seed_boxes)

        labels = {
            n: read_pseudo_labels(f / LABELS, photos.sizes, ann_path) for n, f in folders.items()
        }
        _write_sheet(photos, labels[rounds], out / 'contact_sheet.jpg')
        scores = [dict(round=n, **score_labels(x, dataset, novel)) for n, x in labels.items()]
        report = dict(format_version=FORMAT_VERSION, rounds=scores)
        if novel_objects(dataset, novel):
            estimator = folders[rounds] / ESTIMATOR
            report['auc_against_random_boxes'] = score_estimator(photos, estimator, dataset, novel)
        write_json(out / 'report.json', report)
    return report


def _run_rounds(
    photos: Photos, out: Path, rounds: int, seeds: list[Proposal] | None
) -> dict[int, Path]:
    """Run every round, publish the labels of the last, and return each round's folder."""
    init_default_scope('mmdet')
    folders = {n: out / f'round{n}' for n in range(1 if seeds is None else 0, rounds + 1)}
    for number, folder in folders.items():
        _run_round(photos, folder, folders.get(number - 1), seeds if number == 0 else None)
    with atomic_write(out / LABELS) as file:
        file.write((folders[rounds] / LABELS).read_bytes())
    return folders


def _run_round(
    photos: Photos, folder: Path, previous: Path | None, seeds: list[Proposal] | None
) -> None:
    """Run the stages whose files are missing. The round of the ``seeds`` has no training."""

    def stage(name: str, run: Callable, *inputs: object) -> Path:
        path = folder / name
        logger.info('%s/%s: %s', folder.name, name, 'kept' if path.exists() else 'started')
        if not path.exists():
            run(photos, *inputs, path)
        return path

    if seeds is None:
        start = previous / WEIGHTS if previous and (previous / WEIGHTS).exists() else None
        weights = stage(WEIGHTS, stages.train, previous and previous / LABELS, start)
        boxes = stage('boxes.json', stages.propose, weights)
    else:
        boxes = stage('boxes.json', stages.filter_seeds, seeds)
    proposals = read_proposals(boxes, photos.sizes, photos.known_file)
    estimator = stage(ESTIMATOR, stages.fit_estimator, proposals)
    stage(LABELS, stages.weigh, proposals, estimator)


def _fingerprint(
    photos: Photos, seeds: list[Proposal] | None, ann_path: FilePath
) -> dict[str, str]:
    """Hash all that the labels depend on, and no path."""
    for path in photos.paths.values():
        if not path.is_file():
            raise FileNotFoundError(f'{path}: no such photo, which {ann_path} lists')
    starts = [photos.config.model.get('soco_weights'), photos.config.get('load_from')]
    return {
        'base boxes': hash_json(photos.known),
        'photos': _hash_files(photos.paths.values()),
        'config': hash_settings(photos.config),
        'initial weights': hash_json(
            [x if not x or '://' in x else _hash_files([x]) for x in starts]
        ),
        'seeds': hash_json(seeds),
    }


def _hash_files(paths: Iterable[FilePath]) -> str:
    return hash_json(list(map(hash_file, paths)))


def _write_sheet(photos: Photos, labels: list[UnknownBox], path: Path) -> None:
    """Draw a seeded sample of the photos that have labels."""
    groups = list(by_image(labels).items())
    tiles = [
        draw_tile(read_image(photos.paths[i]), [x.box for x in boxes], [x.weight for x in boxes])
        for i, boxes in random.Random(0).sample(groups, min(PHOTOS_ON_SHEET, len(groups)))
    ]
    with atomic_write(path) as file:
        contact_sheet(tiles).save(file, 'JPEG', quality=90)
