"""Reads and writes the blocks of a board's journal, in files or in a partition."""

import base64
import hashlib

from perdure.device.board import PARTITION_LABEL
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.link.board_link import BoardLink

_PIECE_SIZE = 1024

# Runs on the board. A path of None stands for the partition.
_AGENT = """
def find_partition(label):
    esp32 = __import__('esp32') if sys.platform == 'esp32' else sys.modules.get('esp32')
    found = esp32 and esp32.Partition.find(esp32.Partition.TYPE_DATA, label=label)
    return found[0] if found else None
def load(path, index):
    if path is None:
        data = bytearray(4096)
        partition.readblocks(index, data, 0)
        return bytes(data)
    with open(path, 'rb') as file:
        return file.read(4097)
def send(path, index):
    data = load(path, index)
    text = binascii.b2a_base64(data.rstrip(b'\\xff'))
    return len(data), text, hashlib.sha256(data).digest()
def store(path, index, data):
    data += b'\\xff' * (4096 - len(data))
    if path is None:
        partition.writeblocks(index, data)
    else:
        with open(path, 'wb') as file:
            file.write(data)
    return hashlib.sha256(load(path, index)).digest()
"""


class BoardBlocks:
    def __init__(self, link: BoardLink) -> None:
        self._link = link
        link.run(f"{_AGENT}partition = find_partition({PARTITION_LABEL!r})")
        self.in_partition: int = link.ask("partition.ioctl(4, 0) if partition else 0")

    def read(self, path: str | None, index: int = 0) -> bytes:
        """A file of up to one block, or with no path a block of the partition."""
        length, text, digest = self._link.ask(f"send({path!r}, {index})")
        data = base64.b64decode(text).ljust(min(length, BLOCK_SIZE + 1), b"\xff")
        if hashlib.sha256(data).digest() != digest:
            raise self._link.garbled()
        return data

    def write(self, path: str | None, index: int, block: bytes) -> None:
        """Store a block as `read` would find it, and check that it reads back."""
        link, used = self._link, block.rstrip(b"\xff")
        link.run("data = b''")
        for start in range(0, len(used), _PIECE_SIZE):
            text = base64.b64encode(used[start : start + _PIECE_SIZE])
            link.run(f"data += binascii.a2b_base64({text!r})")
        stored = link.ask(f"store({path!r}, {index}, data)")
        if stored != hashlib.sha256(block).digest():
            where = path or f"block {index} of the partition"
            raise CommandError(f"{where} on {link.port} did not read back as written")
