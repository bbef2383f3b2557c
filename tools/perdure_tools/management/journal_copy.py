"""Copies a board's journal as it was at one moment, while the app goes on writing.

The board takes the checksum of every block at once. A block that has only been added to
since is cut back to where that checksum fits. If one has been erased meanwhile, a later
moment is taken, for which most of the blocks are here already.
"""

from hashlib import sha256
from typing import Any

from perdure.flash.regions.region import BLOCK_SIZE
from perdure.management import protocol
from perdure.management.protocol import CHECKSUM_BYTES
from perdure_tools.errors import CommandError
from perdure_tools.journal.crashes import decoded_log
from perdure_tools.journal.image import MAX_IMAGE_SIZE, Image
from perdure_tools.management.remote_board import RemoteBoard

_MOST_MOMENTS = 20
_BLANK = b"\xff" * BLOCK_SIZE
# The checksums of the largest journal take a Pico several seconds.
_CHECKSUM_SECONDS = 30


def copy_journal(board: RemoteBoard, with_crashes: bool = True) -> Image | None:
    """None if the board has none on its flash."""
    if not 0 < board.status.journal_blocks <= MAX_IMAGE_SIZE // BLOCK_SIZE:
        return None
    roster = board.fleet.roster
    earlier = roster.journal_of(board.name)
    blocks = [
        earlier[at : at + BLOCK_SIZE].ljust(BLOCK_SIZE, b"\xff")
        for at in range(0, board.status.journal_blocks * BLOCK_SIZE, BLOCK_SIZE)
    ]
    try:
        if not any(_catch_up(board, blocks) for _ in range(_MOST_MOMENTS)):
            raise CommandError(
                f"the journal of {board.name} changes faster than it can be copied. With "
                "--safe-mode the board stops its app meanwhile."
            )
    finally:
        # Also after a lost link, so that the next try goes on from here.
        roster.keep_journal(board.name, b"".join(blocks))
    crashes = board.crash_log() if with_crashes else b""
    return Image(
        board.name, b"".join(blocks), (), decoded_log(crashes, board.read_if_there)
    )


def _catch_up(board: RemoteBoard, blocks: list[bytes]) -> bool:
    """Whether all of `blocks` are now of one moment."""
    is_whole = True
    for index, checksum in enumerate(_checksums(board, len(blocks))):
        if checksum == _checksum_of(_BLANK):
            blocks[index] = _BLANK
        elif checksum != _checksum_of(blocks[index]):
            blocks[index] = _fetch(board, index, checksum, blocks[index])
            is_whole = is_whole and checksum == _checksum_of(blocks[index])
    return is_whole


def _checksums(board: RemoteBoard, count: int) -> list[bytes]:
    # Apart from the reading, since a request that is repeated takes a new moment.
    board.ask(protocol.CHECKSUMS, 0, 0, True, silence_s=_CHECKSUM_SECONDS)
    data = b""

    def read(size: int) -> Any:
        return board.ask(protocol.CHECKSUMS, len(data), size, False)

    while len(data) < CHECKSUM_BYTES * count:
        if not (piece := board.in_pieces(read)[0]):
            raise CommandError(f"{board.name} gives too few checksums")
        data += piece
    starts = range(0, CHECKSUM_BYTES * count, CHECKSUM_BYTES)
    return [data[at : at + CHECKSUM_BYTES] for at in starts]


def _fetch(board: RemoteBoard, index: int, checksum: bytes, earlier: bytes) -> bytes:
    """The block with that checksum, or else the block as it is now."""
    data = b""

    def read(size: int) -> bytes:
        size = min(size, BLOCK_SIZE - len(data))
        return bytes(board.ask(protocol.BLOCK, index, len(data), size))

    while len(data) < BLOCK_SIZE:
        start = len(data)
        if not (piece := board.in_pieces(read)[0]):
            raise CommandError(f"{board.name} gives too little of a block")
        data += piece
        # Perhaps only its header has changed.
        if _checksum_of(block := data + earlier[len(data) :]) == checksum:
            return block
        for end in range(start + 1, len(data) + 1):
            if _checksum_of(block := data[:end] + _BLANK[end:]) == checksum:
                return block
    return data


def _checksum_of(block: bytes) -> bytes:
    return sha256(block).digest()[:CHECKSUM_BYTES]
