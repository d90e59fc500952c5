"""Hub models that are already on disk, so that loading them asks nothing of the network."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache


def downloaded_folder(repository: str, *files: str) -> Path | None:
    """Return the cached folder of a hub repository, if it holds all of ``files``."""
    if Path(repository).exists():  # a user's own folder, not a repository
        return None
    paths = [try_to_load_from_cache(repository, file) for file in files]
    found = [Path(path) for path in paths if isinstance(path, str)]
    return found[0].parent if len(found) == len(files) else None
