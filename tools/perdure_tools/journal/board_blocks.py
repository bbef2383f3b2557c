"""Reads and writes the blocks of a board's journal, in files or on raw flash."""

import base64
import hashlib

from perdure.device.storage import PARTITION_LABEL
from perdure.flash.regions.fat import COPIES, MAGIC
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.journal.fat_volume import FatVolume
from perdure_tools.link.board_link import BoardLink

_PIECE_SIZE = 1024

# Used in place of a path for raw flash: the journal's partition, and a FAT volume's
# flash.
PARTITION = "partition"
_VOLUME = "volume"

# Runs on the board.
_AGENT = """
def port_module(name):
    return __import__(name) if sys.platform == name else sys.modules.get(name)
def find_partition(label):
    esp32 = port_module('esp32')
    found = esp32 and esp32.Partition.find(esp32.Partition.TYPE_DATA, label=label)
    return found[0] if found else None
def is_fat(root):
    try:
        mounts = __import__('vfs').mount()
    except (ImportError, TypeError):
        return False
    return any(at == root and type(each).__name__ == 'VfsFat' for each, at in mounts)
def find_volume():
    found, rp2 = find_partition('vfs') or find_partition('ffat'), port_module('rp2')
    if found:
        return None if found.info()[5] else found
    return rp2 and rp2.Flash()
def blocks_with(magic, offsets):
    found, data = set(), bytearray(len(magic))
    for block in range(raw['volume'].ioctl(4, 0)):
        feed()
        for offset in offsets:
            raw['volume'].readblocks(block, data, offset)
            if data == magic:
                found.add(block)
    return list(found)
raw = {}
def load(path, index):
    if path in raw:
        data = bytearray(4096)
        raw[path].readblocks(index, data, 0)
        return bytes(data)
    with open(path, 'rb') as file:
        return file.read(4097)
def send(path, index):
    data = load(path, index)
    text = binascii.b2a_base64(data.rstrip(b'\\xff'))
    return len(data), text, hashlib.sha256(data).digest()
def store(path, index, data):
    data += b'\\xff' * (4096 - len(data))
    if path in raw:
        raw[path].writeblocks(index, data)
    else:
        with open(path, 'wb') as file:
            file.write(data)
    return hashlib.sha256(load(path, index)).digest()
"""


class BoardBlocks:
    def __init__(self, link: BoardLink) -> None:
        self._link = link
        link.run(_AGENT)
        self.in_partition = self._attach(
            PARTITION, f"find_partition({PARTITION_LABEL!r})"
        )
        root = link.facts.root.rstrip("/") or "/"
        self.on_fat: bool = link.ask(f"is_fat({root!r})")
        # None unless the filesystem is FAT, on flash that can be written directly.
        self.volume: FatVolume | None = None
        if self.on_fat and (count := self._attach(_VOLUME, "find_volume()")):
            self.volume = FatVolume(
                count,
                link.ask(f"blocks_with({MAGIC!r}, {COPIES!r})"),
                lambda index: self.read(_VOLUME, index),
                lambda index, block: self.write(_VOLUME, index, block),
            )

    def _attach(self, name: str, device: str) -> int:
        """Returns how many blocks the device has, or 0 if there is none."""
        self._link.run(f"device = raw[{name!r}] = {device}")
        return int(self._link.ask("device.ioctl(4, 0) if device else 0"))

    def read(self, path: str, index: int = 0) -> bytes:
        """A file of up to one block, or a block of raw flash."""
        length, text, digest = self._link.ask(f"send({path!r}, {index})")
        data = base64.b64decode(text).ljust(min(length, BLOCK_SIZE + 1), b"\xff")
        if hashlib.sha256(data).digest() != digest:
            raise self._link.garbled()
        return data

    def write(self, path: str, index: int, block: bytes) -> None:
        """Store a block as `read` would find it, and check that it reads back."""
        link, used = self._link, block.rstrip(b"\xff")
        link.run("data = b''")
        for start in range(0, len(used), _PIECE_SIZE):
            text = base64.b64encode(used[start : start + _PIECE_SIZE])
            link.run(f"data += binascii.a2b_base64({text!r})")
        stored = link.ask(f"store({path!r}, {index}, data)")
        if stored != hashlib.sha256(block).digest():
            where = path if path.startswith("/") else f"block {index} of the {path}"
            raise CommandError(f"{where} on {link.port} did not read back as written")
