"""Where the configs, tools and weights are: in a checkout, or under ``.mim`` in a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / '.mim' if (_PACKAGE / '.mim').is_dir() else _PACKAGE.parent


def resource_path(relative: str) -> Path:
    """Return a shipped file or folder, such as ``'weights/ov-dquo-mini.safetensors'``.

    Raises:
        FileNotFoundError: If the project ships no such file.
    """
    path = _ROOT / relative
    if not path.exists():
        raise FileNotFoundError(f'mmdet_ovext ships no {relative!r} (looked in {_ROOT})')
    return path


def config_path(relative: str) -> str:
    """Return a shipped config, given its path below ``configs/``, as a string for ``_base_``."""
    return str(resource_path(f'configs/{relative}'))


def defined_here(kind: type) -> bool:
    """Tell whether a class, or one of its bases, comes from this package."""
    return any(base.__module__.startswith(f'{__package__}.') for base in kind.__mro__)
