"""Notices when an app's files have been saved."""

import time
from pathlib import Path

from perdure_tools.deploy.app import app_paths
from perdure_tools.errors import CommandError

_LOOK_SECONDS = 0.25


class Watcher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reported = self._latest = self._look()
        self._looked_at = time.monotonic()

    def saved(self) -> bool:
        """True once for each change, when it has settled: editors save in steps."""
        if time.monotonic() < self._looked_at + _LOOK_SECONDS:
            return False
        before, self._latest = self._latest, self._look()
        self._looked_at = time.monotonic()
        if self._latest != before or self._latest == self._reported:
            return False
        self._reported = self._latest
        return True

    def _look(self) -> object:
        try:
            found = [(name, path.stat()) for name, path in app_paths(self._folder)]
        except (CommandError, OSError) as error:
            return str(error)  # Deploying will report it.
        return [(name, each.st_mtime_ns, each.st_size) for name, each in found]
