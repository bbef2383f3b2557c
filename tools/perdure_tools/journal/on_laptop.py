"""Reads and writes journals among the laptop's own files."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from perdure.device import crashes
from perdure.device.storage import (
    FOLDER_NAME,
    JOURNAL_FILE,
    STATE_FOLDER,
    make_state_folder,
)
from perdure.errors import JournalError
from perdure.flash.regions.file import FileLock, flush_to_disk, sync_name, write_whole
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.journal.crashes import MAX_LOG_BYTES, decoded_log
from perdure_tools.journal.dump import carve, from_dump
from perdure_tools.journal.image import (
    MAX_IMAGE_SIZE,
    Image,
    from_reserved_files,
    reserved_names,
)
from perdure_tools.terminal import printable

_READ_ATTEMPTS = 50


def read_path(path: Path) -> Image:
    return _read_folder(path) if path.is_dir() else _read_file(path)


def write_new_file(path: Path, data: bytes) -> None:
    """Makes `path`, which must not exist, and has it on the disk before returning."""
    try:
        file = path.open("xb")
    except FileExistsError:
        raise CommandError(f"{path} exists already. Name a new file.")
    try:
        with file:
            file.write(data)
            flush_to_disk(file)
        sync_name(str(path))
    except BaseException:
        path.unlink()
        raise


def save_aside(image: Image, folder: Path, stem: str) -> None:
    """Saves a journal that is about to be lost, as the first free `stem`-N.journal."""
    names = (folder / f"{stem}-{number}.journal" for number in itertools.count(1))
    path = next(name for name in names if not name.exists())
    write_new_file(path, image.data)
    print(printable(f"Saved the journal that was there to {path}"), flush=True)


def require_new(path: Path) -> None:
    """Lets a command fail before it spends a minute reading a board."""
    if os.path.lexists(path):
        raise CommandError(f"{path} exists already. Name a new file.")
    if not path.parent.is_dir():
        raise CommandError(f"there is no folder {path.parent}")


class AppJournal:
    """The journal that `perdure.boot()` uses for the app in a folder."""

    fixed_blocks: int | None = None
    interrupted = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.name = str(path)

    def read(self) -> Image | None:
        if not self._path.exists():
            return None
        return Image(self.name, _stable_bytes(self._path))

    def replace(self, image: Image) -> None:
        write_whole(str(self._path), [image.data])

    def erase(self) -> None:
        self._path.unlink(missing_ok=True)


@contextmanager
def lock_app(folder: Path) -> Iterator[AppJournal]:
    state = folder if folder.resolve().name == STATE_FOLDER else folder / STATE_FOLDER
    try:
        make_state_folder(str(state))
        lock = FileLock(str(state / JOURNAL_FILE))
    except JournalError as error:
        raise CommandError(str(error))
    try:
        yield AppJournal(state / JOURNAL_FILE)
    finally:
        lock.release()


def _read_folder(folder: Path) -> Image:
    def read(name: str) -> bytes:
        with (copied / name).open("rb") as file:
            return file.read(BLOCK_SIZE + 1)

    for path in (folder / STATE_FOLDER / JOURNAL_FILE, folder / JOURNAL_FILE):
        if path.is_file():
            return replace(
                _read_file(path), crash_log=decoded_log(_crash_log(path.parent))
            )
    for copied in (folder, folder / FOLDER_NAME):
        names = reserved_names(os.listdir(copied)) if copied.is_dir() else []
        if names:
            return from_reserved_files(str(copied), names, read)
    raise CommandError(
        f"{folder} holds no journal: neither {STATE_FOLDER}/{JOURNAL_FILE} nor the "
        f"files of a board's /{FOLDER_NAME}"
    )


def _crash_log(folder: Path) -> bytes:
    try:
        with (folder / crashes.FILE_NAME).open("rb") as file:
            return file.read(MAX_LOG_BYTES)
    except FileNotFoundError:
        return b""


def _read_file(path: Path) -> Image:
    data = _stable_bytes(path)
    name = str(path)
    return from_dump(name, data) or carve(name, data) or Image(name, data)


def _stable_bytes(path: Path) -> bytes:
    """Reads until two readings are equal, since a running app may be writing."""
    for _ in range(_READ_ATTEMPTS):
        size = path.stat().st_size
        if size > MAX_IMAGE_SIZE:
            limit = MAX_IMAGE_SIZE >> 20
            raise CommandError(f"{path} is over {limit} MiB: no journal or flash dump")
        with path.open("rb") as file:
            data = file.read(size)
        # By its digest, so that only one reading is in memory.
        with path.open("rb") as file:
            again = hashlib.file_digest(file, "sha256")
        if again.digest() == hashlib.sha256(data).digest():
            return data
    raise CommandError(f"{path} keeps changing. Stop the app, and try again.")
