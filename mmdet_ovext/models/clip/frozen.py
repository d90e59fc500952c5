"""Loading an open_clip model, and holding it outside the trainable one."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...checkpoints.building import random_fill
from ...checkpoints.clip_file import read_clip
from ...checkpoints.loading import fit_state_dict
from ...checkpoints.provenance import SIGNATURE, from_hex, signature
from ...storage import digest
from ..hub import downloaded_folder

HUB_FILES = ('open_clip_config.json', 'open_clip_model.safetensors')
RANDOM = 'random'


def load_clip(name: str, pretrained: str | None = None) -> tuple[nn.Module, Callable]:
    """Return the model and tokenizer that open_clip knows as ``name``.

    Args:
        name: ``hf-hub:<repository>``, ``local-dir:<folder>``, or an architecture such as
            ``RN50-quickgelu``, which needs ``pretrained``.
        pretrained: open_clip's tag, a weights file, or ``'random'`` for seeded random weights,
            which serve to try a config. If a file of EVA02-CLIP holds no text tower, neither
            does the model.
    """
    import open_clip  # takes seconds, which users of the other models need not wait

    scheme, _, repository = name.partition(':')
    folder = downloaded_folder(repository, *HUB_FILES) if scheme == 'hf-hub' else None
    source = f'local-dir:{folder}' if folder else name
    try:
        tag = open_clip.get_pretrained_cfg(name, pretrained) if pretrained else {}
        if pretrained is None and folder:
            model = _mapped_clip(source, folder / HUB_FILES[1])
        elif pretrained is None or tag:
            # open_clip only warns when an architecture lacks the activation that its tag needs.
            quick = tag.get('quick_gelu', False)
            with random_fill(up_to=0):
                model = open_clip.create_model(
                    source, pretrained, require_pretrained=True, force_quick_gelu=quick
                )
        elif pretrained == RANDOM:
            with random_fill(up_to=math.inf):  # no checkpoint will replace these
                model = _seeded_clip(source)
        else:
            model = _clip_from_file(source, pretrained)
    except RuntimeError as error:
        raise ValueError(f'cannot load the CLIP model {name!r}: {error}') from error
    return model, open_clip.get_tokenizer(source)


def _mapped_clip(name: str, file: Path) -> nn.Module:
    """Use a hub file's pages as the weights, with no copy. Such a file is never rewritten."""
    import open_clip

    with random_fill(up_to=0):
        model: Any = _seeded_clip(name)
    model.load_state_dict = partial(model.load_state_dict, assign=True)
    open_clip.load_checkpoint(model, str(file))  # it knows the older layouts
    del model.load_state_dict
    return model.float()


def _seeded_clip(name: str) -> nn.Module:
    import open_clip

    if (config := open_clip.get_model_config(name)) is None:
        raise ValueError(f'open_clip has no architecture {name!r}')
    architecture = open_clip.CustomTextCLIP if config.pop('custom_text', False) else open_clip.CLIP
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return architecture(**config)


def _clip_from_file(name: str, path: str) -> nn.Module:
    state = read_clip(path)
    with random_fill(up_to=0):
        model = _seeded_clip(name)
    if hasattr(model, 'text') and not any(key.startswith('text.') for key in state):
        del model.text
    model.load_state_dict(fit_state_dict(model, state, path, skip_keys=['logit_scale']))
    return model


def clip_identity(clip: nn.Module, pinned: bool, wiring: str = '') -> dict[str, Tensor]:
    """Identify the towers of a model from :func:`load_clip`, and how they are run.

    Returns:
        The keyword argument of ``Frozen``: a digest of every weight if ``pinned``, or a signature.
    """
    state = clip.state_dict()
    keys = sorted(key for key in state if not key.endswith(('logit_scale', 'num_batches_tracked')))
    weights = [state[key] for key in keys]
    if pinned:
        return dict(pin=from_hex(digest([wiring, *weights])))
    quick = any('QuickGELU' in type(module).__name__ for module in clip.modules())
    return dict(signature=signature(weights, wiring + ' QuickGELU' * quick))


class Frozen(nn.Module):
    """Holds a pretrained network that follows its owner between devices, and in nothing else.

    The network is no submodule. It therefore stays in eval mode, and checkpoints, optimisers,
    weight initialisation and DDP never see it. ``ScaledEMA`` shares it with the average.

    Args:
        net: The network.
        pin: A digest of CLIP. Checkpoints must then hold it, and load with this CLIP only.
        signature: Likewise for any network, except that a checkpoint with none loads too.
    """

    #: Ends the error for weights that were trained with another network.
    mismatch = (
        'CLIP than the one that model.backbone gives: check its model_name, its pretrained and, '
        'on a ViT, its last_block'
    )

    def __init__(
        self, net: nn.Module, *, pin: Tensor | None = None, signature: Tensor | None = None
    ) -> None:
        super().__init__()
        self._hidden = (net.eval().requires_grad_(False),)
        self.pinned_clip: Tensor | None
        self.register_buffer('pinned_clip', pin)
        self.register_buffer(SIGNATURE, signature)

    @property
    def net(self) -> Any:
        return self._hidden[0]

    def _apply(self, fn: Callable, recurse: bool = True) -> 'Frozen':
        self.net._apply(fn)
        return super()._apply(fn, recurse)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        for name in ('pinned_clip', SIGNATURE):
            stored, own = state_dict.get(prefix + name), getattr(self, name)
            if stored is not None and own is not None and stored.tolist() != own.tolist():
                raise ValueError(f'these weights belong to another {self.mismatch}')
        if (own := getattr(self, SIGNATURE)) is not None:
            state_dict.setdefault(prefix + SIGNATURE, own)
        super()._load_from_state_dict(state_dict, prefix, *args)
