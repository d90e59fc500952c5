"""mmdet's ``DetInferencer`` finds a pipeline's loading step by name, and so misses a subclass."""

from typing import Any


def repair() -> bool:
    """Let it take ``LoadPicture`` for the ``LoadImageFromFile`` that it replaces."""
    from mmdet.apis import DetInferencer

    find = DetInferencer._get_transform_idx
    if find(None, [dict(type='LoadPicture')], ('LoadImageFromFile',)) == 0:
        return False

    def find_ours_too(self: DetInferencer, pipeline_cfg: list[dict], name: Any) -> int:
        if isinstance(name, tuple) and 'LoadImageFromFile' in name:
            name = (*name, 'LoadPicture')
        return find(self, pipeline_cfg, name)

    DetInferencer._get_transform_idx = find_ours_too
    return True
