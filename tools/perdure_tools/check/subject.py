"""What an update is checked against."""

from collections.abc import Mapping
from dataclasses import dataclass

from perdure_tools.journal.image import Image


@dataclass(frozen=True)
class Subject:
    # The board's node name, or the backup's file name.
    name: str
    image: Image
    # The app that wrote it, as `App.files`. Its data files and secrets may be missing.
    old_files: Mapping[str, bytes] | None
    # What `machine.unique_id()` and the settings' `node_name` are on the board.
    chip_id: bytes | None = None
    node_name: str | None = None
