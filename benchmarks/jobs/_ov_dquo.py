"""OV-DQUO on CLIP RN50, ours and the authors', with the same weights and inputs.

CLIP's weights are OpenAI's and the detector's are seeded. The authors' code is imported from the
user's checkout, unedited. It is written for a GPU, so on a CPU it gets its own PyTorch version of
deformable attention, and torchvision's NMS, which detectron2's wraps.
"""

import argparse
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

CONFIG = 'ov_dquo/ov-dquo_clip-r50_8xb4-30e_ov-coco.py'
CLIP = 'timm/resnet50_clip.openai'
TEMPLATE = 'a photo of a {}.'  # both sides embed each name once, before the timing
UNUSED = ('MultiScaleDeformableAttention', 'open_clip', 'mmcv.runner', 'mmcv.utils.logging')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--checkout', type=Path, required=True, help='a clone of github.com/xiaomoguhz/OV-DQUO')
    add('--photos', type=Path, required=True, help="a folder of JPEG photos, such as COCO's")


def image_size(text: str) -> tuple[int, int]:
    height, width = map(int, text.split('x'))
    return height, width


def find_photos(args: argparse.Namespace, count: int) -> list[Path]:
    if len(photos := sorted(args.photos.glob('*.jpg'))) < count:
        raise SystemExit(f'{args.photos} must hold at least {count} .jpg files')
    return photos[:count]


def shared_inputs(args: argparse.Namespace, folder: Path, sizes: Sequence[Sequence[int]]) -> dict:
    """Write each side's weights, and return OV-COCO's names and a photo of each size."""
    import torch
    import torchvision.transforms.functional as TF
    from huggingface_hub import hf_hub_download
    from PIL import Image

    from mmdet_ovext.checkpoints.ov_dquo_release import from_release

    (folder / 'clip.safetensors').symlink_to(hf_hub_download(CLIP, 'open_clip_model.safetensors'))
    torch.manual_seed(0)
    model = _build_theirs(args, folder).model
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    for parameter in trained.values():  # some start at zero, and would hide a difference
        parameter.data += 0.02 * torch.randn_like(parameter)
    # With equal query embeddings, rounding that swaps two proposals changes no result.
    queries = model.transformer.tgt_embed.weight.data
    queries[1:] = queries[0]
    torch.save({name: p.data for name, p in trained.items()}, folder / 'authors.pt')
    torch.save(from_release(model.state_dict()).detector, folder / 'ours.pt')

    config = our_config()
    dataset, scale = config.test_dataloader.dataset, config.model.data_preprocessor
    images = [
        TF.pil_to_tensor(Image.open(photo).convert('RGB').resize((width, height))).float()
        for photo, (height, width) in zip(find_photos(args, len(sizes)), sizes, strict=True)
    ]
    return dict(
        images=[TF.normalize(image, scale.mean, scale.std) for image in images],
        base=list(dataset.base_classes),
        novel=list(dataset.novel_classes),
    )


def our_config() -> Any:
    """The OV-COCO config, less RoQIs selection, which the release lacks."""
    from mmengine import Config

    from mmdet_ovext import config_path

    config = Config.fromfile(config_path(CONFIG))
    config.model.roqis = None
    config.model.backbone.update(templates=TEMPLATE, pin_clip=False)
    return config


def our_model(folder: Path) -> Any:
    config = our_config()
    from mmdet.registry import MODELS
    from mmengine import init_default_scope

    from mmdet_ovext.checkpoints import load_weights

    init_default_scope('mmdet')
    model = MODELS.build(config.model)
    load_weights(model, folder / 'ours.pt')
    return model


def our_batch(images: list, names: list[str]) -> tuple[Any, list]:
    from mmdet.structures import DetDataSample
    from mmengine.model import stack_batch

    sizes = [tuple(image.shape[1:]) for image in images]
    metas = [dict(img_shape=s, ori_shape=s, scale_factor=(1, 1), text=tuple(names)) for s in sizes]
    return stack_batch(images), [DetDataSample(metainfo=meta) for meta in metas]


def their_model(args: argparse.Namespace, folder: Path) -> SimpleNamespace:
    """Return the authors' ``model``, ``criterion``, ``postprocess`` and ``settings``."""
    import torch

    built = _build_theirs(args, folder)
    for name, value in torch.load(folder / 'authors.pt', weights_only=True).items():
        built.model.get_parameter(name).data.copy_(value)
    return built


def _build_theirs(args: argparse.Namespace, folder: Path) -> SimpleNamespace:
    import packaging.version
    import torch
    from safetensors.torch import load_file
    from torchvision.ops import batched_nms

    if not (config := args.checkout / 'config/OV_COCO/OVDQUO_RN50.py').is_file():
        raise SystemExit(f'{args.checkout} is no checkout of OV-DQUO: {config} is missing')
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(args.checkout))
    stand_ins: dict[str, Any] = {name: mock.Mock(BaseModule=torch.nn.Module) for name in UNUSED}
    stand_ins['detectron2.layers'] = SimpleNamespace(batched_nms=batched_nms)
    stand_ins['pkg_resources'] = SimpleNamespace(packaging=packaging)
    real = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    sys.modules.update(stand_ins)
    __import__('models')
    for name in stand_ins:
        del sys.modules[name]
    sys.modules.update(real)

    sample = sys.modules['models.ops.functions.ms_deform_attn_func'].ms_deform_attn_core_pytorch
    on_cpu = SimpleNamespace(apply=lambda v, shapes, _, at, w, __: sample(v, shapes, at, w))
    vars(sys.modules['models.ops.modules.ms_deform_attn']).update(MSDeformAttnFunction=on_cpu)
    vars(sys.modules['models.backbone.base']).update(imagenet_templates=[TEMPLATE])
    mock.patch.object(torch.Tensor, 'cuda', lambda tensor: tensor).start()

    clip = str(folder / 'clip.safetensors')
    values = {k: v for k, v in runpy.run_path(str(config)).items() if not k.startswith('_')}
    values.update(pretrained=clip, region_prompt_path='', target_class_factor=1.0)
    settings = argparse.Namespace(**values, device='cpu', analysis=False)
    archive = SimpleNamespace(state_dict=lambda: {k: v.clone() for k, v in load_file(clip).items()})
    with mock.patch('torch.jit.load', lambda *_, **__: archive):  # it expects OpenAI's own file
        model, criterion, post = sys.modules['models.ov_dquo.ov_dquo'].build_ov_dquo(settings)
    return SimpleNamespace(
        model=model, criterion=criterion, postprocess=post['bbox'], settings=settings
    )
