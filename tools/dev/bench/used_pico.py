"""Runs an app on the emulated Pico, with a journal that has been in use.

The emulator's flash takes no time, so each page and erase is counted and charged for.
"""

import contextlib
import json
import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dev.bench.places import pico_with
from dev.bench.row import Figures
from perdure.flash.regions.region import BLOCK_SIZE

_FILESYSTEM_START = 0xA0000
_MAP_DIGEST_BYTES = 32
# By the chip's commands: program a page, and erase a block.
_FLASH_US = {0x02: 400, 0x20: 45_000}
# What an app's first boot runs, once it has made its reserved files.
_SHOW_MAP = "print('map', open('perdure-journal.map', 'rb').read().hex(), 'end')\n"


class UsedPico:
    """The app prints "spans JSON end". A span is a beginning and an end in microseconds,
    and "recovered" is what the app found stored."""

    def __init__(self, pico: Any) -> None:
        self._pico = pico
        packed = bytes.fromhex(pico.wait_for("map (.*) end")[1])[_MAP_DIGEST_BYTES:]
        self._blocks = [block for (block,) in struct.iter_unpack("<H", packed)]
        self._flash = pico.read_flash()

    def run(self, journal: bytes, raw_copy: bool = False) -> tuple[object, Figures]:
        """Powers on with this journal. Returns what was recovered, and each span in ms.

        With `raw_copy`, blocks that the filesystem has not used yet get the journal too.
        """
        flash, blocks = bytearray(self._flash), self._blocks
        volume = memoryview(flash)[_FILESYSTEM_START:]
        if raw_copy:
            unused = [
                block not in blocks
                and len(set(volume[block * BLOCK_SIZE :][:256])) == 1
                for block in range(len(volume) // BLOCK_SIZE)
            ]
            raw = bytes(unused).index(bytes([True] * len(blocks)))
            volume[raw * BLOCK_SIZE :][: len(journal)] = journal
        for index, block in enumerate(blocks):
            contents = journal[index * BLOCK_SIZE :][:BLOCK_SIZE]
            volume[block * BLOCK_SIZE :][:BLOCK_SIZE] = contents
        self._pico.power_cycle(bytes(flash))
        charges = self._charge_for_flash()
        spans = json.loads(self._pico.wait_for("spans (.*) end")[1])
        recovered = spans.pop("recovered")
        return recovered, {
            name: (end - began + sum(us for at, us in charges if began <= at < end))
            / 1000
            for name, (began, end) in spans.items()
        }

    def _charge_for_flash(self) -> list[tuple[float, int]]:
        """A list that gets the time and the cost of each operation, in microseconds."""
        chip, charges = self._pico._chip, []
        carry_out = chip.ssi._apply_command

        def count_and_carry_out() -> None:
            command = chip.ssi._tx_buffer
            if command and command[0] in _FLASH_US:
                charges.append((chip.clock.nanos / 1000, _FLASH_US[command[0]]))
            carry_out()

        chip.ssi._apply_command = count_and_carry_out
        return charges


@contextlib.contextmanager
def used_pico(
    app: Path, function: str, *arguments: object, frozen: bool = True
) -> Iterator[UsedPico]:
    """Each boot calls this function of the app. With an empty journal it must return."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(app, folder)
        main = f"import {app.stem}\n{app.stem}.{function}(*{arguments!r})\n"
        Path(folder, "main.py").write_text(main + _SHOW_MAP)
        Path(folder, "perdure.json").write_text('{"board": "pico"}')
        with pico_with(Path(folder), frozen, app.stem) as pico:
            yield UsedPico(pico)
