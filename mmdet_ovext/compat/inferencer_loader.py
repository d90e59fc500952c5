"""mmdet's ``DetInferencer`` knows one loading step, and reads and draws every file with OpenCV."""

import inspect
import os
from typing import Any

import numpy as np


def repair() -> bool:
    """Let it run a pipeline that has ``LoadPicture``, and read files through that step."""
    from mmdet.apis import DetInferencer
    from mmdet.registry import TRANSFORMS

    if getattr(DetInferencer._init_pipeline, '__module__', None) == __name__:
        return False
    init_pipeline, visualize = DetInferencer._init_pipeline, DetInferencer.visualize
    signature = inspect.signature(visualize)

    def keep_our_reader(self: DetInferencer, cfg: Any) -> Any:
        load_picture = TRANSFORMS.get('LoadPicture')
        steps, self._load_picture = cfg.test_dataloader.dataset.pipeline, None
        names = ('LoadPicture', 'mmdet.LoadPicture', load_picture)
        index = next((i for i, step in enumerate(steps) if step['type'] in names), None)
        if index is None:
            return init_pipeline(self, cfg)
        self._load_picture = TRANSFORMS.build(steps[index])
        steps[index]['type'] = 'LoadImageFromFile'  # which it swaps for its `InferencerLoader`
        pipeline = init_pipeline(self, cfg)
        pipeline.transforms[index].from_file = self._load_picture
        return pipeline

    def draw_what_was_read(self: DetInferencer, *args: Any, **kwargs: Any) -> list | None:
        if getattr(self, '_load_picture', None) is None:
            return visualize(self, *args, **kwargs)
        call = signature.bind(self, *args, **kwargs)
        call.apply_defaults()
        options = call.arguments
        inputs, preds = options['inputs'], options['preds']
        options.update(inputs=[], preds=[])  # mmdet decides whether to draw, and checks that it can
        if (pictures := visualize(*call.args, **call.kwargs)) is None:
            return None
        for source, pred in zip(inputs, preds, strict=False):
            if isinstance(source, str):
                pictures.append(_draw_file(self, source, pred, options))
            else:
                options.update(inputs=[source], preds=[pred])
                pictures += visualize(*call.args, **call.kwargs)
        return pictures

    DetInferencer._init_pipeline, DetInferencer.visualize = keep_our_reader, draw_what_was_read
    return True


def _draw_file(inferencer: Any, path: str, pred: Any, options: dict[str, Any]) -> np.ndarray:
    """Draw a file as ``DetInferencer.visualize`` does with these options, but from our pixels."""
    import cv2

    image = inferencer._load_picture(dict(img_path=path))['img'].astype(np.uint8)
    name, folder = os.path.basename(path), '' if options['no_save_vis'] else options['img_out_dir']
    in_colour = cv2.haveImageWriter(name) and not name.lower().endswith(('.pgm', '.pbm'))
    saved = name if in_colour else f'{name}.jpg'
    inferencer.visualizer.add_datasample(
        name,
        image[:, :, ::-1],
        pred,
        draw_gt=False,
        out_file=os.path.join(folder, 'vis', saved) if folder else None,
        **{key: options[key] for key in ('show', 'wait_time', 'draw_pred', 'pred_score_thr')},
    )
    inferencer.num_visualized_imgs += 1
    return inferencer.visualizer.get_image()
