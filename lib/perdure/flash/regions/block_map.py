"""Finds the flash block of each reserved file, verifies it, and caches the answer."""

import os
import struct
from array import array
from hashlib import sha256

from perdure.flash.regions.folder import count_files, file_path
from perdure.flash.regions.region import BLOCK_SIZE
from perdure.flash.regions.reserved import Probe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

_DIGEST_SIZE = 32
_MAX_CACHE_SIZE = 2048
_PIECE_SIZE = 256
# The noise repeats, since a first boot's heap may be too fragmented for a whole block of
# it. The period is odd, so that bytes from another page of the block do not match.
_NOISE_PERIOD = 127


def find_blocks(flash: "Any", folder: str) -> "Sequence[int] | None":
    """The block of each file in `folder`, or None if they cannot be verified."""
    fingerprint = _fingerprint(flash, folder)
    if fingerprint is None:
        return None
    cache = folder + ".map"
    packed = _read_cache(cache, fingerprint)
    if not packed:
        if os.statvfs(folder)[2] != flash.ioctl(4, 0):
            return None  # The app has mounted some other device in this one's place.
        packed = _locate(flash, folder, count_files(folder))
        if not packed:
            return None
        _write_cache(cache, fingerprint, packed)
    return array("H", struct.unpack("<%dH" % (len(packed) // 2), packed))


class _HashingProbe(Probe):
    """Notes the blocks that are read; once `digest` is set, hashes reads of others."""

    def __init__(self, flash: "Any") -> None:
        super().__init__(flash)
        self.noted: "dict[int, None]" = {}
        self.digest: "Any" = None

    def readblocks(self, block: int, buffer: "Any", offset: int) -> None:
        self.flash.readblocks(block, buffer, offset)
        if self.digest is None:
            self.noted[block] = None
        elif block not in self.noted:
            self.digest.update(struct.pack("<HH", block, offset))
            self.digest.update(buffer)


class _SubstitutingProbe(Probe):
    """Shows random bytes in place of the block `substituted`."""

    def __init__(self, flash: "Any") -> None:
        super().__init__(flash)
        self._noise = os.urandom(_NOISE_PERIOD) * (_PIECE_SIZE // _NOISE_PERIOD + 2)
        self.substituted = -1

    def noise(self, offset: int, length: int) -> bytes:
        """At most `_PIECE_SIZE` of those bytes."""
        start = offset % _NOISE_PERIOD
        return self._noise[start : start + length]

    def readblocks(self, block: int, buffer: "Any", offset: int) -> None:
        super().readblocks(block, buffer, offset)
        if block == self.substituted:
            buffer[:] = self.noise(offset, len(buffer))


def _fingerprint(flash: "Any", folder: str) -> "bytes | None":
    """A hash of the folder's own directory blocks, which decide where its files are.

    A CRC would not do: LittleFS ends each change with its CRC-32, and the CRC-32 of
    such bytes is the same whatever they hold.
    """
    probe = _HashingProbe(flash)
    try:
        filesystem = probe.mount()
        probe.noted.clear()
        filesystem.stat(folder)
    except OSError:
        return None
    probe.digest = sha256()
    try:
        # Names are kept in order, so the search for this one passes all the others.
        filesystem.stat(folder + "/~")
    except OSError as error:
        if error.errno != 2:  # ENOENT
            raise
    return bytes(probe.digest.digest())


def _locate(flash: "Any", folder: str, count: int) -> bytes:
    """Each file's block, verified by showing LittleFS noise in place of that block."""
    probe = _SubstitutingProbe(flash)
    filesystem = probe.mount()
    blocks = []
    for index in range(count):
        probe.substituted = -1
        try:
            file = filesystem.open(file_path(folder, index, count), "rb")
        except OSError:
            return b""
        with file:
            file.seek(BLOCK_SIZE - 1)
            file.read(1)
            probe.substituted = probe.block
            file.seek(0)
            for start in range(0, BLOCK_SIZE, _PIECE_SIZE):
                if file.read(_PIECE_SIZE) != probe.noise(start, _PIECE_SIZE):
                    return b""
        if probe.substituted in blocks:
            return b""
        blocks.append(probe.substituted)
    return struct.pack("<%dH" % count, *blocks)


def _read_cache(path: str, fingerprint: bytes) -> bytes:
    try:
        with open(path, "rb") as file:
            digest = file.read(_DIGEST_SIZE)
            packed = file.read(_MAX_CACHE_SIZE)
    except OSError:
        return b""
    return packed if digest == sha256(fingerprint + packed).digest() else b""


def _write_cache(path: str, fingerprint: bytes, packed: bytes) -> None:
    try:
        with open(path, "wb") as file:
            file.write(sha256(fingerprint + packed).digest() + packed)
    except OSError:
        pass  # On a full filesystem the next boot locates the files again.
