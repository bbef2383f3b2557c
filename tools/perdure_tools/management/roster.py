"""What this laptop remembers of an app's boards: their names, and each one's last journal.

It is in the app's state folder, which git ignores and which can be removed at any time.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from perdure.device.storage import STATE_FOLDER, make_state_folder
from perdure.errors import JournalError


class Roster:
    def __init__(self, app_folder: Path) -> None:
        self._folder = app_folder / STATE_FOLDER / "boards"
        self._names = {
            path.read_text("utf-8", "replace") for path in self._folder.glob("*.name")
        }

    def names(self) -> set[str]:
        return set(self._names)

    def note(self, name: str) -> None:
        if name not in self._names:
            self._names.add(name)
            self._write(self._path(name, ".name"), name.encode())

    def forget(self, name: str) -> None:
        self._names.discard(name)
        for suffix in ".name", ".journal":
            self._path(name, suffix).unlink(missing_ok=True)

    def journal_of(self, name: str) -> bytes:
        try:
            return self._path(name, ".journal").read_bytes()
        except OSError:
            return b""

    def keep_journal(self, name: str, data: bytes) -> None:
        self._write(self._path(name, ".journal"), data)

    def _path(self, name: str, suffix: str) -> Path:
        # A name may be anything, and some systems do not tell "A" from "a".
        return self._folder / (hashlib.sha256(name.encode()).hexdigest()[:16] + suffix)

    def _write(self, path: Path, data: bytes) -> None:
        """A folder that cannot be written to only makes the commands slower."""
        with contextlib.suppress(OSError, JournalError):
            make_state_folder(str(self._folder.parent), False)
            self._folder.mkdir(exist_ok=True)
            unfinished = path.with_name(f"{path.name}.{os.getpid()}")
            unfinished.write_bytes(data)
            os.replace(unfinished, path)
