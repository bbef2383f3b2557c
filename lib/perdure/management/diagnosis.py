"""What a running board tells of itself and of its journal."""

import gc
import os
import sys
from hashlib import sha256

from perdure import __version__
from perdure.device.local_flash import opened_journal
from perdure.device.ports import filesystem_at
from perdure.management.protocol import CHECKSUM_BYTES, MAX_PIECE_BYTES
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.management.listener import Listener

_gc: "Any" = gc
_os: "Any" = os
_sys: "Any" = sys

_BLOCK_BYTES = 4096


def status(listener: "Listener") -> "list[Any]":
    """In the order of docs/management-format.md."""
    root, implementation = listener.root, _sys.implementation
    region, engine = opened_journal()
    used = None
    try:
        usage = engine and engine.usage()
        if usage:
            # A value's old entries give way, so they would make every ring look full.
            used = [usage.used_bytes - usage.expendable_bytes, usage.capacity_bytes]
    except MemoryError:
        raise
    except Exception:
        pass  # The laptop can still copy the journal, and say what is wrong with it.
    gc.collect()
    space = _os.statvfs(root)
    return [
        __version__,
        (
            "the virtual board"
            if "virtual_board" in sys.modules
            else implementation._machine
        ),
        sys.platform,
        list(implementation.version[:3]),
        getattr(implementation, "_mpy", 0),
        root,
        filesystem_at(root.rstrip("/") or "/"),
        listener.standing,
        listener.toolbox.now_ms(),
        [_gc.mem_free(), _gc.mem_alloc()] if MICROPYTHON else None,
        [space[1], space[4]],
        region.block_count if region else 0,
        used,
        listener.toolbox.crash_log.file_path,
        listener.chip_id,
    ]


def frozen_mark() -> bytes:
    """What `perdure firmware` recorded of the library that it froze."""
    try:
        from _perdure_frozen import MARK  # type: ignore[import-not-found]
    except ImportError:
        return b""
    mark: bytes = MARK
    return mark


def journal_checksums() -> bytes:
    """That of each block. Nothing is written meanwhile, so they are of one moment."""
    region, _ = opened_journal()
    checksums, piece = bytearray(), bytearray(256)
    for block in range(region.block_count):
        digest = sha256()
        for offset in range(0, _BLOCK_BYTES, len(piece)):
            region.readblocks(block, piece, offset)
            digest.update(piece)
        checksums += digest.digest()[:CHECKSUM_BYTES]
    return bytes(checksums)


def journal_piece(block: int, offset: int, size: int) -> bytes:
    piece = bytearray(min(size, MAX_PIECE_BYTES))
    opened_journal()[0].readblocks(block, piece, offset)
    return bytes(piece)
