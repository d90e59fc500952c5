"""Loading an open_clip model, and holding it outside the trainable one."""

from collections.abc import Callable
from typing import Any

from torch import nn

from ..hub import downloaded_folder

HUB_FILES = ('open_clip_config.json', 'open_clip_model.safetensors')


def load_clip(name: str, pretrained: str | None = None) -> tuple[nn.Module, Callable]:
    """Return the model and tokenizer that open_clip knows as ``name``.

    Args:
        name: ``hf-hub:<repository>``, ``local-dir:<folder>``, or an architecture such as
            ``RN50-quickgelu``.
        pretrained: With an architecture, open_clip's tag or the path of a weights file.
    """
    import open_clip  # takes seconds, which users of the other models need not wait

    source = name
    scheme, _, repository = name.partition(':')
    if scheme == 'hf-hub' and (folder := downloaded_folder(repository, *HUB_FILES)):
        source = f'local-dir:{folder}'
    try:
        model = open_clip.create_model(source, pretrained, require_pretrained=True)
    except RuntimeError as error:
        raise ValueError(f'cannot load the CLIP model {name!r}: {error}') from error
    return model, open_clip.get_tokenizer(source)


class Frozen(nn.Module):
    """Holds a pretrained network that follows its owner between devices, and in nothing else.

    The network is no submodule. It therefore stays in eval mode, and checkpoints, optimisers,
    weight initialisation and DDP never see it. EMA copies it once and never updates it.
    """

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self._hidden = (net.eval().requires_grad_(False),)

    @property
    def net(self) -> Any:
        return self._hidden[0]

    def _apply(self, fn: Callable, recurse: bool = True) -> 'Frozen':
        self.net._apply(fn)
        return super()._apply(fn, recurse)
