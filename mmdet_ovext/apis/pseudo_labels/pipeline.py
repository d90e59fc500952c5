"""From annotations to pseudo labels, their contact sheet and their report, with any proposer."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...formats import FilePath, read_annotations, read_pseudo_labels, with_local_names
from ...formats.pseudo_labels import UnknownBox
from ...media.images import read_image
from ...models.open_world import MIN_BOXES
from ...storage import atomic_write, check_outputs, hash_json, write_json
from ...visualization.contact_sheet import contact_sheet, draw_tile
from .folder import DEFAULT_PROPOSER, FORMAT_VERSION, claim_folder
from .oln import OLNProposer
from .owl import OwlProposer
from .photos import Photos, by_image, known_objects
from .report import score_rounds
from .settings import choose_classes

logger = logging.getLogger(__name__)

PHOTOS_ON_SHEET = 36
OLN_FLAGS = dict(rounds='--rounds', config='--config', soco_weights='--soco', seeds='--seeds')


def pseudo_label(
    ann_path: FilePath,
    images: FilePath | None,
    out_dir: FilePath,
    *,
    novel_classes: Sequence[str] = (),
    base_classes: Sequence[str] | None = None,
    proposer: FilePath = DEFAULT_PROPOSER,
    rounds: int | None = None,
    config: FilePath | None = None,
    soco_weights: FilePath | None = None,
    seeds: FilePath | None = None,
) -> dict:
    """Find the objects that have no base box, and write them to ``pseudo.json`` in ``out_dir``.

    Work that ``out_dir`` already holds is kept, so the same call resumes a killed run, and one
    with more ``rounds`` extends a finished run.

    Args:
        ann_path: Annotations. Of a data set with subsets, ``train`` is used.
        images: The folder of the photos, or None if the format says where they are.
        out_dir: Also receives each round's files, a contact sheet and the report.
        novel_classes: Held out, as are categories whose ``split`` is ``'novel'``. Only the report
            sees their boxes.
        base_classes: By default all the others.
        proposer: ``'oln'``, which is trained on the base boxes, or an OWL model, such as
            ``'owlvit-b32'`` or a config, which is not. The other arguments are for OLN only.
        rounds: How often OLN is trained; twice by default.
        config: An OLN config with ``pseudo_labels`` settings; by default the mini one.
        soco_weights: Initial weights for a config with a ResNet and an FPN.
        seeds: A COCO results list of unknown boxes for the first round to train on.

    Returns:
        The report, as written to ``report.json``.

    Raises:
        FileNotFoundError: A file or a photo is missing.
        ValueError: An input is malformed, or ``out_dir`` holds a run made from other inputs.
    """
    with_oln = proposer == DEFAULT_PROPOSER
    options: dict[str, Any] = dict(
        rounds=rounds, config=config, soco_weights=soco_weights, seeds=seeds
    )
    if not with_oln:
        _refuse_oln_options(options, proposer)
    dataset = read_annotations(ann_path, subset='train', images=images)
    dataset = with_local_names(dataset, images, ann_path)
    out, images = Path(out_dir).absolute(), Path(dataset['photo_folder'])
    base, novel = choose_classes(dataset, ann_path, base_classes, novel_classes)
    known = known_objects(dataset, base, ann_path, MIN_BOXES if with_oln else 0)
    photos = Photos(known, out / 'known.json', images.absolute())
    given = [path for path in (ann_path, config, soco_weights, seeds) if path]
    check_outputs({}, [*given, images], folder=out)
    inputs = _fingerprint(photos, ann_path)
    source = (
        OLNProposer(photos, out, ann_path, **options)
        if with_oln
        else OwlProposer(photos, out, proposer)
    )
    logger.info('Classes: %d to learn from, %d held out', len(base), len(novel))
    with claim_folder(out, inputs | source.fingerprint(), source.name) as resumes:
        if not resumes:
            photos.check()
        write_json(photos.known_file, known)
        labels = {n: read_pseudo_labels(f, photos.sizes, ann_path) for n, f in source.run().items()}
        _write_sheet(photos, labels[max(labels)], out / 'contact_sheet.jpg')
        scores = score_rounds(labels, dataset, known, novel)
        report = dict(format_version=FORMAT_VERSION, proposer=source.name, **scores)
        report.update(source.own_figures(dataset, novel))
        write_json(out / 'report.json', report)
    return report


def _refuse_oln_options(options: dict[str, Any], proposer: FilePath) -> None:
    if given := [f'{k} ({flag})' for k, flag in OLN_FLAGS.items() if options[k] is not None]:
        raise ValueError(
            f'the proposer {proposer} is not trained, and takes none of the options of OLN: '
            f'leave out {" and ".join(given)}'
        )


def _fingerprint(photos: Photos, ann_path: FilePath) -> dict[str, str]:
    """Hash the data that the labels depend on, and no path."""
    if not photos.paths:
        raise ValueError(f'{ann_path}: it lists no photo')
    for path in photos.paths.values():
        if not path.is_file():
            raise FileNotFoundError(f'{path}: no such photo, which {ann_path} lists')
    return {'base boxes': hash_json(photos.known), 'photos': photos.hash_content()}


def _write_sheet(photos: Photos, labels: list[UnknownBox], path: Path) -> None:
    """Draw a seeded sample of the photos that have labels."""
    groups = list(by_image(labels).items())
    tiles = [
        draw_tile(read_image(photos.paths[i]), [x.box for x in boxes], [x.weight for x in boxes])
        for i, boxes in random.Random(0).sample(groups, min(PHOTOS_ON_SHEET, len(groups)))
    ]
    with atomic_write(path) as file:
        contact_sheet(tiles).save(file, 'JPEG', quality=90)
