"""How files are written, replaced, hashed and versioned, whatever they hold."""

from .atomic import WriteError, atomic_path, atomic_write, write_json, write_together
from .cache import TensorCache
from .hashes import digest, hash_bytes, hash_file, hash_json
from .journal import JOURNAL_SIGNATURE, Journal, describe_changes
from .pictures import OUTPUT_MARKER, PictureFolder, is_in_ledger, picture_name
from .replacing import Signature, check_outputs
from .versions import check_version
