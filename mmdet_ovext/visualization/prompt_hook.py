"""``tools/test.py --show-dir``: a picture per prompt of a probing run, and the split's colours."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from mmdet.engine.hooks import DetVisualizationHook
from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmengine.fileio import get
from mmengine.runner import Runner
from PIL import ImageColor

from ..media.images import decode_image
from ..storage import atomic_write, hash_bytes
from .boxes import draw_detections
from .style import SPLIT_COLORS


@HOOKS.register_module()
class PromptVisualizationHook(DetVisualizationHook):
    """mmdet's hook, with its options, but each prompt of a ``ProbingDataset`` gets a picture.

    An image has a folder, ``<name>-<hash of its path>``, and a prompt has a file in it,
    ``<present or absent>-<category id>-<class name>.jpg``. Every rank draws its own images.
    Other data sets, and ``--show`` alone, are left to mmdet. If they have ``novel_classes`` and no
    ``palette``, base classes are blue and novel ones orange (Figures 7 and 8 of OV-DQUO).
    """

    def before_test(self, runner: Runner) -> None:
        meta = self._visualizer.dataset_meta or {}
        if (novel := meta.get('novel_classes')) and not meta.get('palette'):
            colors = (
                SPLIT_COLORS['novel' if name in novel else 'base'] for name in meta['classes']
            )
            self._visualizer.dataset_meta = dict(meta, palette=list(map(ImageColor.getrgb, colors)))

    before_val = before_test

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: dict, outputs: Sequence[DetDataSample]
    ) -> None:
        if not (self.draw and self.test_out_dir and 'prompt_positive' in outputs[0]):
            super().after_test_iter(runner, batch_idx, data_batch, outputs)
            return
        for sample in outputs:
            self._draw_prompts(sample, Path(runner.work_dir, runner.timestamp, self.test_out_dir))

    def _draw_prompts(self, sample: DetDataSample, root: Path) -> None:
        image = decode_image(get(sample.img_path, backend_args=self.backend_args), sample.img_path)
        path_hash = hash_bytes(os.fsencode(sample.img_path))[:10]
        folder = root / f'{_file_name_part(Path(sample.img_path).stem)}-{path_hash}'
        found = sample.pred_instances.cpu()
        found = found[found.scores > self.score_thr]
        prompts = zip(sample.text, sample.prompt_cat_ids, sample.prompt_positive, strict=True)
        for label, (name, category_id, positive) in enumerate(prompts):
            picture = draw_detections(image, found[found.labels == label])
            stem = f'{"present" if positive else "absent"}-{category_id}-{_file_name_part(name)}'
            with atomic_write(folder / f'{stem}.jpg') as file:
                picture.save(file, 'JPEG', quality=90)


def _file_name_part(text: str) -> str:
    """Keep letters and digits, and few enough that four bytes each fit any file system."""
    return re.sub(r'\W+', '_', text)[:40]
