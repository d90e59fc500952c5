"""From the files that a user gives to the file that ``--taught`` loads."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...formats import FilePath
from ...formats.taught import SIGNATURE, write_taught
from ...media.footage import list_files
from ...media.video import is_video
from ...prompts import Classes, category_names, class_names
from ...storage import JOURNAL_SIGNATURE, check_outputs, hash_file
from ..inference.empty_images import EmptyImages, check_gap
from ..inference.inferencer import OVInferencer
from ..inference.loop import open_journal
from .fitting import fit_lesson
from .photos import check_pictures, encode, read_labelled

FRAME_GAP = 1.0  # seconds


def teach(
    annotations: FilePath | None,
    out_file: FilePath,
    *,
    images: FilePath | None = None,
    empty: FilePath | Iterable[FilePath] | None = None,
    classes: Classes | None = None,
    frame_gap: float = FRAME_GAP,
    **model_options: Any,
) -> dict:
    """Teach a model names by example. If a run was killed, the same call continues it.

    Args:
        annotations: Photos in which every object of the classes is boxed, in any format. Of a data
            set with a division of its own, the training part is used. None for ``empty`` alone.
        out_file: A ``.safetensors`` file, for ``taught`` in a call of :class:`OVInferencer`.
        images: The folder that the annotations' file names start from.
        empty: Photos, videos and folders that hold none of the classes.
        classes: The names to teach; by default every class of ``annotations`` that has a box.
        frame_gap: Seconds between the frames that are taken from an empty video.
        **model_options: The arguments of :class:`OVInferencer`.

    Returns:
        The numbers of ``labelled`` and ``empty`` pictures, the ``score_thr`` that alarms are
        counted at, the classes ``left_out`` for having no box, and under ``gains`` each taught
        name's number of ``objects``, and its held-out ``ap50`` and ``alarms`` before and after.

    Raises:
        ValueError: If an input is unusable, or the model cannot be taught.
        OSError: If an input is missing or the output cannot be written.
    """
    out, names = Path(out_file), None if classes is None else class_names(classes)
    if out.suffix != '.safetensors':
        raise ValueError(f'{out}: the name must end in .safetensors')
    check_gap(frame_gap)
    files = list_files(empty or ()).files
    if annotations is not None:
        labelled, objects = read_labelled(annotations, images, names)
    elif names and files:
        labelled, objects = [], dict.fromkeys(names, 0)
    else:
        raise ValueError('give annotations to learn from, or --classes with --empty')
    names = names or category_names([name for name, count in objects.items() if count])

    journal_file = out.with_name(f'{out.name}.journal')
    inputs = [annotations, model_options.get('weights'), *files, *(x.path for x in labelled)]
    check_outputs({out: SIGNATURE, journal_file: JOURNAL_SIGNATURE}, inputs)
    check_pictures(labelled, EmptyImages(files, frame_gap))

    inferencer = OVInferencer(**model_options)
    identity = inferencer.identity()
    inferencer.model.embed_names(names)  # a bad name fails before the work
    with open_journal(journal_file, inferencer.fingerprint) as journal:
        encoded = encode(inferencer, labelled, EmptyImages(files, frame_gap), journal)
        lessons, gains = {}, {}
        for name in names:
            lessons[name], gain = fit_lesson(inferencer.model, name, encoded, inferencer.score_thr)
            gains[name] = dict(gain, objects=objects[name])
        report = dict(
            labelled=len(labelled),
            empty=len(encoded.empty),
            score_thr=inferencer.score_thr,
            left_out=[name for name in objects if name not in names],
            gains=gains,
        )
        seen = sorted({*encoded.hashes, *map(hash_file, filter(is_video, files))})
        model = {key: inferencer.settings[key] for key in ('model', 'weights')}
        write_taught(out, lessons, dict(model, identity=identity, seen=seen, report=report))
        journal.finish()
    return report
