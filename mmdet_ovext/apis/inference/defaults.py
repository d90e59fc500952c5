"""The model and its settings, as a calibration or a taught file gives them."""

import os
from pathlib import PurePath
from typing import Any

from ..model_index import DEFAULT_MODEL, read_index
from .request import Request


def model_options(request: Request, **given: Any) -> dict:
    """Return the arguments of ``OVInferencer``: those that are not None, and else the file's.

    A data file names no code to run and no host to ask, so neither a config nor remote weights
    are taken from it.

    Raises:
        ValueError: If the file was made with a config, and no model is given.
    """
    options = {key: value for key, value in given.items() if value is not None}
    if (file := request.calibration or request.taught) is None:
        return {'model': DEFAULT_MODEL, **options}
    entry = read_index().get(file.model)
    if 'model' not in options and not entry:
        raise ValueError(
            f'{file.path} was made with the config {file.model}, and a config is code: if you '
            'trust it, give it as --model'
        )
    saved: dict = dict(model=file.model)
    if request.calibration:
        saved.update(precision=request.calibration.fingerprint.get('precision', 'fp32'))
    if str(options.get('model', file.model)) == file.model:
        shipped = entry and PurePath(file.weights).match(entry['Weights'])  # of another install
        if not shipped and os.path.exists(file.weights):
            saved.update(weights=file.weights)
        if request.calibration:
            saved.update(request.calibration.sink_options)
    return saved | options
