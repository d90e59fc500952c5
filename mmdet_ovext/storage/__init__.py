"""How files are written, replaced, hashed and versioned, whatever they hold."""

from .atomic import WriteError, atomic_path, atomic_write, write_json, write_together
from .cache import TensorCache
from .hashes import digest, hash_bytes, hash_file, hash_json
from .journal import Journal, describe_changes
from .pictures import OUTPUT_MARKER, PictureFolder, replace_pictures
from .replacing import refuse_foreign, refuse_overwriting
from .versions import check_version
