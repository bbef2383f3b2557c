"""Files in the user's cache folder. A missing or damaged one is made again."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

# How many of the newest files with each suffix are kept.
_FILES_KEPT = 256
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(name: str) -> bytes | None:
    try:
        whole = (platformdirs.user_cache_path("perdure") / name).read_bytes()
    except OSError:
        return None
    data, checksum = whole[:-_CHECKSUM_BYTES], whole[-_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == checksum else None


def keep(name: str, data: bytes) -> None:
    path = platformdirs.user_cache_path("perdure") / name
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            Path(folder, "unfinished").write_bytes(data + hashlib.sha256(data).digest())
            os.replace(Path(folder, "unfinished"), path)
        alike = sorted(path.parent.glob("*" + path.suffix), key=os.path.getmtime)
        for old in alike[:-_FILES_KEPT]:
            old.unlink()
