"""What the first use of a named model would have to download."""

from ...checkpoints.repository import HUB_PREFIX
from ...compat.checkpoint_pickles import cached_file
from ...models.clip.frozen import HUB_FILES as CLIP_FILES
from ...models.grounding.text_encoder import BERT_FILES
from ...models.hub import downloaded_folder
from ...models.transformers_detector import REPOSITORY_FILES
from ..model_index import is_remote, resolve_model

_WEIGHTS = 'model.safetensors'


def missing_downloads(name: str) -> list[str]:
    """List the URLs and hub repositories that a model of the index needs and no cache holds.

    The network is not used.
    """
    spec = resolve_model(name)
    model = spec.config.model
    needs: list[tuple[str, tuple[str, ...]]] = []
    if spec.weights.startswith(HUB_PREFIX):
        needs.append((spec.weights, (_WEIGHTS,)))
    if 'repository' in model:
        needs.append((model.repository, REPOSITORY_FILES))
    if clip := model.get('backbone', {}).get('model_name'):
        needs.append((clip, CLIP_FILES))
    if bert := model.get('language_model'):
        weights = (_WEIGHTS,) if bert.type == 'FrozenBert' else ()  # others are in the checkpoint
        needs.append((HUB_PREFIX + bert.name, (*BERT_FILES, *weights)))
    missing = [
        location
        for location, files in needs
        if not downloaded_folder(location.removeprefix(HUB_PREFIX), *files)
    ]
    if is_remote(spec.weights) and not spec.weights.startswith(HUB_PREFIX):
        missing += [] if cached_file(spec.weights).is_file() else [spec.weights]
    return list(dict.fromkeys(missing))
