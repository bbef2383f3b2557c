"""Writes an image to the drive that an RP2's boot ROM shows over USB."""

import contextlib
import glob
import os
import re
import string
import time
from pathlib import Path
from typing import BinaryIO

from mpremote.transport import TransportError

from perdure_tools.errors import CommandError
from perdure_tools.firmware.consent import Consent
from perdure_tools.firmware.rp2 import Rp2Firmware
from perdure_tools.journal.on_board import BoardJournal
from perdure_tools.link import ports
from perdure_tools.link.connection import Connection
from perdure_tools.link.progress import progress_bar
from perdure_tools.terminal import remark

_CHIPS_BY_BOARD_ID = {b"RPI-RP2": "RP2040", b"RP2350": "RP2350"}
_MOUNT_SECONDS = 30
_CHUNK_BYTES = 1 << 16
_TO_BOOT_ROM = "import machine, time\ntime.sleep_ms(100)\nmachine.bootloader()"


def write(image: Rp2Firmware, port: str, drive: Path | None, consent: Consent) -> None:
    waiting = _drives(drive)
    if port == ports.AUTO and waiting:
        boards = [*map(str, waiting), *([] if drive else ports.attached())]
        if len(boards) > 1:
            raise CommandError(
                "several boards are attached; name one with --drive or --port: "
                + ", ".join(boards)
            )
        target = waiting[0]
        _require_chip(image, _chip_behind(target), f"behind {target}")
        consent.ask(f"the board behind {target} may have a journal")
    else:
        if drive and waiting:
            raise CommandError(f"{drive} belongs to another board than that on {port}")
        if port == ports.AUTO and drive:
            raise CommandError(f"{drive} is not the drive of a board in BOOTSEL mode")
        _restart_as_drive(image, port, consent)
        target = _new_drive(drive, waiting)
        _require_chip(image, _chip_behind(target), f"behind {target}")
    _copy(image.path.read_bytes(), target)


def _restart_as_drive(image: Rp2Firmware, port: str, consent: Consent) -> None:
    with contextlib.closing(Connection(port)) as connection:
        where = f"on {connection.port}"
        # The app runs again while the user makes up their mind.
        with connection.stopped() as link:
            _require_chip(image, link.facts.machine.rpartition(" with ")[2], where)
            has_journal = BoardJournal(link).exists()
        if has_journal:
            consent.ask(f"the board {where} has a journal")
        with connection.stopped(restart=False):
            # The port may go before the board has acknowledged this.
            with contextlib.suppress(TransportError, OSError):
                connection.transport.exec_raw_no_follow(_TO_BOOT_ROM)


def _require_chip(image: Rp2Firmware, chip: str | None, where: str) -> None:
    if not (chip or "").startswith(image.chip):  # Or RP2350-RISCV.
        raise CommandError(
            f"{image.path} is for an {image.chip}, and the board {where} has an {chip}"
        )


def _drives(named: Path | None) -> list[Path]:
    folders = [named] if named else _mount_points()
    return [folder for folder in folders if _chip_behind(folder)]


def _mount_points() -> list[Path]:
    if os.name == "nt":
        return [Path(f"{letter}:/") for letter in string.ascii_uppercase[3:]]
    # By the drive's label, so that no other drive, or network share, is woken.
    return sorted(
        Path(folder)
        for parent in ("/Volumes", "/media", "/media/*", "/run/media/*")
        for label in ("RPI-RP2", "RP2350")
        for folder in glob.glob(f"{parent}/{label}*")
    )


def _chip_behind(drive: Path) -> str | None:
    try:
        with (drive / "INFO_UF2.TXT").open("rb") as file:
            board_id = re.search(rb"Board-ID: (\S+)", file.read(512))
    except OSError:
        return None
    return _CHIPS_BY_BOARD_ID.get(board_id[1]) if board_id else None


def _new_drive(named: Path | None, others: list[Path]) -> Path:
    remark("waiting for the board's drive")
    deadline = time.monotonic() + _MOUNT_SECONDS
    while time.monotonic() < deadline:
        if new := [drive for drive in _drives(named) if drive not in others]:
            return new[0]
        time.sleep(0.2)
    raise CommandError(
        "the board is in BOOTSEL mode, but its drive did not appear. Mount it, and "
        "name it with --drive."
    )


def _copy(data: bytes, drive: Path) -> None:
    file = (drive / "perdure.uf2").open("wb")
    try:
        with progress_bar() as progress:
            starts = range(0, len(data), _CHUNK_BYTES)
            for at in progress.track(starts, description="Writing"):
                _sync(file)
                file.write(data[at : at + _CHUNK_BYTES])
        # The board restarts on the last block, and takes its drive with it.
        with contextlib.suppress(OSError):
            _sync(file)
    except OSError as error:
        raise CommandError(
            f"writing to {drive} failed ({error}). Plug the board in with BOOTSEL "
            "held, and try again."
        )
    finally:
        with contextlib.suppress(OSError):
            file.close()


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
