"""Unknown boxes and their foreground weights on the way through a pipeline.

mmdet's augmentations filter and merge boxes, labels and ignore flags, and no other field. So an
unknown box travels with its weight written into a negative label, which survives all of them.
"""

from mmdet.datasets.transforms import PackDetInputs
from mmdet.registry import TRANSFORMS

STEPS = 2**24  # as fine as a float32 near 1
# The detector reads the first two, and refuses the kinds of prompt that the others announce.
PROMPT_KEYS = ('text', 'per_class', 'custom_entities', 'tokens_positive', 'caption_prompt')


def unknown_label(weight: float) -> int:
    """Return the label of an unknown box whose weight is in [0, 1]; weight 1 gives -1."""
    return -1 - round((1 - weight) * STEPS)


@TRANSFORMS.register_module()
class PackOVInputs(PackDetInputs):
    """``PackDetInputs`` that keeps the prompt and unpacks the weights of unknown boxes.

    In ``gt_instances``, unknown boxes have the label -1. ``weights`` is their foreground
    probability, and 1 for all other boxes.
    """

    def __init__(self, meta_keys: tuple[str, ...] | None = None) -> None:
        super().__init__()
        self.meta_keys: tuple[str, ...] = meta_keys or (*self.meta_keys, *PROMPT_KEYS)

    def transform(self, results: dict) -> dict:
        packed = super().transform(results)
        instances = packed['data_samples'].gt_instances
        if 'labels' in instances:
            instances.weights = 1 + (instances.labels + 1).clamp(max=0) / STEPS
            instances.labels = instances.labels.clamp(min=-1)
        return packed
