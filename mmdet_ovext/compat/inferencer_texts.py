"""mmdet's ``DetInferencer`` reads a list of names as one prompt per image."""

import functools
import inspect
from typing import Any

from ..paths import defined_here


def repair() -> bool:
    """On our detectors, ask every image for a flat list of names."""
    from mmdet.apis import DetInferencer

    if hasattr(DetInferencer.__call__, 'shares_names'):
        return False
    stock_call = DetInferencer.__call__
    signature = inspect.signature(stock_call)

    @functools.wraps(stock_call)
    def call(self: DetInferencer, *args: Any, **kwargs: Any) -> dict:
        bound = signature.bind(self, *args, **kwargs)
        texts = bound.arguments.get('texts')
        if isinstance(texts, list | tuple) and defined_here(type(self.model)):
            inputs = bound.arguments['inputs'] = self._inputs_to_list(bound.arguments['inputs'])
            bound.arguments['texts'] = _per_image(texts, len(inputs))
        return stock_call(*bound.args, **bound.kwargs)

    DetInferencer.__call__ = call
    DetInferencer.__call__.shares_names = True
    return True


def _per_image(texts: list | tuple, count: int) -> list | tuple:
    flat = all(isinstance(text, str) for text in texts)
    if flat and len(texts) == count > 1:
        raise ValueError(
            f'texts has {count} names for {count} images: give [names] * {count} to ask each image '
            'for all of them, or [[name] for name in names] for one each'
        )
    if flat and not len(texts) == count == 1:
        return [list(texts)] * count
    if len(texts) != count:
        raise ValueError(
            f'texts has {len(texts)} lists for {count} images: give one flat list of names for all '
            'images, or one list for each'
        )
    return texts
