"""Keeps a laptop app's journal in the app's own folder."""

import os
import sys

from perdure.device.ports import is_there

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.regions.file import FileRegion

# Unlike a board's folder, so that copying an app to a board replaces no journal.
STATE_FOLDER = "perdure-state"
JOURNAL_FILE = "journal.bin"


def open_laptop_region(block_count: "int | None") -> "FileRegion":
    from perdure.flash.regions.file import FileRegion
    from perdure.flash.regions.folder import DEFAULT_BLOCKS

    folder = app_folder() + STATE_FOLDER
    make_state_folder(folder)
    return FileRegion(folder + "/" + JOURNAL_FILE, block_count or DEFAULT_BLOCKS)


def make_state_folder(folder: str, for_journal: bool = True) -> None:
    try:
        if not is_there(folder):
            os.mkdir(folder)
            if for_journal:
                from perdure.flash.regions.disk import sync_name

                sync_name(folder)
            with open(folder + "/.gitignore", "w") as file:
                file.write("*\n")
    except OSError as error:
        if error.errno != 17:  # EEXIST: another process was quicker.
            from perdure.persistence.errors import JournalError

            raise JournalError("cannot make %s for the journal: %r" % (folder, error))


def app_folder() -> str:
    return _find_app_folder().rstrip("/") + "/"


def _find_app_folder() -> str:
    """Beside the main script. A REPL, `-m` and launchers like pytest have none."""
    if sys.implementation.name == "micropython":
        return _script_folder_on_micropython()
    main = sys.modules.get("__main__")
    # Under `python -i`, only the loader remembers the script once it has ended.
    loaded = getattr(getattr(main, "__loader__", None), "path", "")
    script = getattr(main, "__file__", None) or loaded
    if getattr(main, "__spec__", None) or not script.endswith((".py", ".pyw")):
        return str(os.getcwd())
    paths: "Any" = sys.modules["os.path"]
    return str(paths.dirname(paths.realpath(script)))


def _script_folder_on_micropython() -> str:
    script = sys.argv[0] if sys.argv else ""
    if script.endswith(".py"):
        # The interpreter puts the script's real folder on the path, which still holds
        # after a chdir; the app may have put others before it.
        name = script[script.rfind("/") + 1 :]
        for folder in sys.path:
            if folder.startswith("/") and is_there(folder + "/" + name):
                return folder
    return str(os.getcwd())
