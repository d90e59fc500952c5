"""Ask a model every prompt of a benchmark, storing the answers photo by photo.

A journal holds, for each image, one entry per sink setting: (D, 6) float32 rows of xyxy box, score
and the index of the prompt. A hash of the photo comes last, and marks the image as done.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ...datasets.transforms.sink_prompt import SinkPromptTransform
from ...formats import Answer, ImageId, Probe, ProbeSet, split_answers
from ...media.headers import upright_size
from ...media.images import read_image
from ...storage import Journal, hash_file, hash_json
from .closed_set import require_classes
from .inferencer import OVInferencer
from .loop import ImageLoop, Task, Unreadable
from .outside import Detector, ask_detector, same_answers

Variant = dict | None  # the settings of a SinkPromptTransform, or None for no sinks

_ROW = np.dtype('<f4')


def describe_sinks(variant: Variant) -> str:
    """Name a sink setting, as in ``24 mean sinks, argmax``."""
    return '{num_sinks} {init} sinks, {discard}'.format(**variant) if variant else 'no sinks'


def takes_sinks(inferencer: OVInferencer) -> bool:
    """Tell whether a model can be run with sinks, whether or not its config has any."""
    return hasattr(inferencer.model, 'compare_sinks')


def sink_variants(
    inferencer: OVInferencer, counts: Sequence[int], inits: Sequence[str], discards: Sequence[str]
) -> list[Variant]:
    """List no sinks, then every combination. An empty choice stands for the model's own."""
    default: dict = SinkPromptTransform().settings
    own = inferencer.settings['sinks'] or default
    variants: list[Variant] = [None]
    for count in counts or [own['num_sinks'] or default['num_sinks']]:
        for init in inits or [own['init']]:
            for discard in discards or [own['discard']]:
                variant = SinkPromptTransform(count, init, discard, own['seed']).settings
                if count and variant not in variants and takes_sinks(inferencer):
                    variants.append(variant)
    return variants


def journal_settings(inferencer: OVInferencer, variants: Sequence[Variant], data: ProbeSet) -> dict:
    """Return all that the stored answers depend on. True boxes are not part of it."""
    keys = SinkPromptTransform().settings
    sinks = {key: sorted({variant[key] for variant in variants if variant}) for key in keys}
    settings = dict(inferencer.fingerprint, sinks=sinks, prompts=prompts_digest(data))
    if inferencer.closed_set is not None:
        settings['labels'] = hash_json(inferencer.closed_set)[:16]
    return settings


def prompts_digest(data: ProbeSet) -> str:
    """Count and hash what each image is asked."""
    asked = [(probe.image_id, data.text(probe)) for probe in data.probes]
    return f'{len(data.prompts())} ({hash_json(asked)[:16]})'


def answer_probes(
    inferencer: OVInferencer, variants: Sequence[Variant], data: ProbeSet, journal: Journal
) -> dict[ImageId, str]:
    """Store the answers for each photo that the journal lacks, or that has changed since.

    Returns:
        Why each unusable photo is so, by image id. Each is also logged as a warning.

    Raises:
        ValueError: No photo is usable, or a closed-set detector lacks one of the classes.
    """
    model = inferencer.settings['model']
    if inferencer.closed_set is not None:
        require_classes(inferencer.closed_set, data.names.values(), model)
    inferencer.note_unknown(data.names.values())  # at once, not photo by photo
    answer = partial(_ask, inferencer, variants=variants)
    return _store_answers(answer, variants, data, journal, Path(model).stem)


def answer_probes_outside(
    name: str, detector: Detector, data: ProbeSet, journal: Journal
) -> dict[ImageId, str]:
    """Do the work of :func:`answer_probes` for a function.

    A function has no weights to hash, so it must first repeat one of its stored answers.
    """

    def answer(image: np.ndarray, names: tuple[str, ...]) -> list[np.ndarray]:
        return [ask_detector(detector, image, names)]

    if probe := _fullest_stored(data, journal):
        [rows] = answer(_read_photo(data, probe.image_id)[0], data.text(probe))
        if not same_answers(rows, _stored_rows(journal, None, probe.image_id)):
            raise ValueError(
                f'{journal.path} holds the answers of another detector: {name!r} now gives other '
                f'boxes for {data.photo(probe.image_id)}. Give it another name, or delete this '
                'file to start again'
            )
    return _store_answers(answer, [None], data, journal, name)


def _fullest_stored(data: ProbeSet, journal: Journal) -> Probe | None:
    """Return the image with the most stored boxes, of those whose photo has not changed."""
    done = [probe for probe in data.probes if journal.get(_photo_key(probe))]
    done.sort(key=lambda probe: -len(_stored_rows(journal, None, probe.image_id)))
    usable = (p for p in done if _is_unchanged(data, p.image_id, journal.get(_photo_key(p)) or b''))
    return next(usable, None)


def _store_answers(
    answer: Callable[[np.ndarray, tuple[str, ...]], list[np.ndarray]],
    variants: Sequence[Variant],
    data: ProbeSet,
    journal: Journal,
    title: str,
) -> dict[ImageId, str]:
    def ask(probe: Probe) -> bytes:
        image, stamp = _read_photo(data, probe.image_id)
        found = answer(image, data.text(probe))
        for variant, rows in zip(variants, found, strict=True):
            journal.put(_key(variant, probe.image_id), rows.astype(_ROW).tobytes())
        return stamp

    def tasks() -> Iterator[Task]:
        for key, probe in probes.items():
            if (stamp := journal.get(key)) and not _is_unchanged(data, probe.image_id, stamp):
                journal.drop(key)
            yield Task(key, probe)

    probes = {_photo_key(probe): probe for probe in data.probes}
    with ImageLoop(journal, probes.__len__, title) as loop:
        if not sum(1 for _ in loop.run(tasks(), ask)):
            first = next(iter(loop.unreadable.values()))
            raise ValueError(f'no photo could be used, such as {first}')
    return {probes[key].image_id: problem for key, problem in loop.unreadable.items()}


def stored_answers(journal: Journal, variant: Variant, data: ProbeSet) -> Iterator[Answer]:
    """Yield the answer to each prompt under one sink setting."""
    for probe in data.probes:
        rows = _stored_rows(journal, variant, probe.image_id)
        yield from split_answers(probe.image_id, probe.category_ids, rows)


def _stored_rows(journal: Journal, variant: Variant, image_id: ImageId) -> np.ndarray:
    if (stored := journal.get(_key(variant, image_id))) is None:
        raise ValueError(f'{journal.path}: image {image_id!r} is missing; repeat the run')
    return np.frombuffer(stored, _ROW).reshape(-1, 6)


def _photo_key(probe: Probe) -> str:
    return f'photo/{probe.image_id}'


def _key(variant: Variant, image_id: ImageId) -> str:
    return f'{describe_sinks(variant)}/{image_id}'


def _is_unchanged(data: ProbeSet, image_id: ImageId, stamp: bytes) -> bool:
    """Tell whether a photo is the one that was answered, and by its header still fits its size."""
    image = data.images[image_id]
    try:
        photo, size = data.photo(image_id), (image['width'], image['height'])
        return hash_file(photo) == stamp.hex() and upright_size(photo) == size
    except (OSError, ValueError):
        return False


def _read_photo(data: ProbeSet, image_id: ImageId) -> tuple[np.ndarray, bytes]:
    """Return a photo's pixels and the hash of its file."""
    photo, image = data.photo(image_id), data.images[image_id]
    try:
        stamp, pixels = bytes.fromhex(hash_file(photo)), read_image(photo)
    except OSError as error:
        raise Unreadable(f'{photo}: {error.strerror}') from error
    except ValueError as error:
        raise Unreadable(str(error)) from error
    if pixels.shape[:2] != (image['height'], image['width']):
        raise Unreadable(
            f'{photo}: the upright photo is {pixels.shape[1]} x {pixels.shape[0]} '
            f'pixels, but its annotation says {image["width"]} x {image["height"]}'
        )
    return pixels, stamp


def _ask(
    inferencer: OVInferencer, image: np.ndarray, names: tuple[str, ...], variants: Sequence[Variant]
) -> list[np.ndarray]:
    if takes_sinks(inferencer):
        samples = inferencer.compare_sinks(image, names, variants, per_class=True)
    else:
        samples = [inferencer.probe(image, names)]
    found = (sample.pred_instances for sample in samples)
    return [torch.column_stack([f.bboxes, f.scores, f.labels.float()]).numpy() for f in found]
