"""OLN as the proposer: rounds of training it, proposing boxes and weighing them."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path

from mmengine.registry import init_default_scope

from ...formats import FilePath
from ...formats.pseudo_labels import Proposal, read_proposals
from ...paths import config_path
from ...storage import atomic_write, hash_file, hash_json
from . import stages
from .folder import DEFAULT_PROPOSER, LABELS
from .oln_photos import OLNPhotos
from .photos import Photos
from .report import novel_objects, score_estimator
from .settings import hash_settings, read_settings, settings_for_folder

logger = logging.getLogger(__name__)

DEFAULT_CONFIG = 'open_world/oln-mini_clip-r50_ov-voc.py'
DEFAULT_ROUNDS = 2
WEIGHTS, ESTIMATOR = 'oln.pth', 'estimator.pth'


class OLNProposer:
    """Learns what objects look like from the base boxes. ``pseudo_label`` has the arguments."""

    name = DEFAULT_PROPOSER

    def __init__(
        self,
        photos: Photos,
        out: Path,
        ann_path: FilePath,
        *,
        rounds: int | None,
        config: FilePath | None,
        soco_weights: FilePath | None,
        seeds: FilePath | None,
    ) -> None:
        rounds = DEFAULT_ROUNDS if rounds is None else rounds
        if rounds < 1:
            raise ValueError(f'rounds must be at least 1, got {rounds}')
        settings = settings_for_folder(read_settings(config or config_path(DEFAULT_CONFIG)), out)
        if soco_weights:
            settings.model.soco_weights = str(soco_weights)
        self.photos = OLNPhotos(photos.known, photos.known_file, photos.folder, settings)
        self.seeds = None if seeds is None else read_proposals(seeds, photos.sizes, ann_path)
        self.out = out
        self.folders = {n: out / f'round{n}' for n in range(1 if seeds is None else 0, rounds + 1)}
        self.last = self.folders[rounds]

    def fingerprint(self) -> dict[str, str]:
        """Hash all that the labels depend on apart from the data, and no path."""
        config = self.photos.config
        starts = [config.model.get('soco_weights'), config.get('load_from')]
        return {
            'config': hash_settings(config),
            'initial weights': hash_json(
                [x if not x or '://' in x else hash_json([hash_file(x)]) for x in starts]
            ),
            'seeds': hash_json(self.seeds),
        }

    def run(self) -> dict[int, Path]:
        """Run every round, publish the labels of the last, and return each round's file."""
        init_default_scope('mmdet')
        for number, folder in self.folders.items():
            seeds = self.seeds if number == 0 else None
            _run_round(self.photos, folder, self.folders.get(number - 1), seeds)
        with atomic_write(self.out / LABELS) as file:
            file.write((self.last / LABELS).read_bytes())
        return {number: folder / LABELS for number, folder in self.folders.items()}

    def own_figures(self, dataset: dict, novel: Collection[str]) -> dict:
        """Return the report's entry on the foreground estimator, if there are novel objects."""
        if not novel_objects(dataset, novel):
            return {}
        aucs = score_estimator(self.photos, self.last / ESTIMATOR, dataset, novel)
        return dict(auc_against_random_boxes=aucs)


def _run_round(
    photos: OLNPhotos, folder: Path, previous: Path | None, seeds: list[Proposal] | None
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
