"""Where this machine keeps an app's settings, its crashes and its journal.

The flash package is imported only to open a region, which an app with its journal on
JetStream never does. Each kind of region loads only where it is used.
"""

import os
import sys

from perdure._lazy import unload
from perdure.device.ports import (
    esp32_module,
    filesystem_at,
    is_laptop,
    rp2_module,
    virtual_board,
)
from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME, Settings, load
from perdure.errors import JournalError
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.regions.region import Region

# On a board.
FOLDER_NAME = "perdure-journal"
PARTITION_LABEL = "perdure"
# On a laptop. The names differ, so that copying an app to a board replaces no journal.
STATE_FOLDER = "perdure-state"
JOURNAL_FILE = "journal.bin"

_ENOENT, _EEXIST, _ENODEV = 2, 17, 19
_IOCTL_BLOCK_COUNT, _IOCTL_BLOCK_SIZE = 4, 5


def app_folder() -> str:
    """The folder of the settings. It ends in a slash."""
    if is_laptop():
        return _script_folder().rstrip("/") + "/"
    return _board_root() or "/"


def state_folder(make: bool = False) -> str:
    """The folder of the crash log and the count of failed boots. It ends in a slash."""
    if is_laptop():
        folder = app_folder() + STATE_FOLDER
        if make:
            make_state_folder(folder, False)
        return folder + "/"
    if filesystem_at("/") == "VfsFat":
        from perdure.device.fat import STATE_MOUNT, mount_state

        # Outside the FAT volume, which a write that is cut short could damage.
        if filesystem_at(STATE_MOUNT) or mount_state(_flash_under_root()):
            return STATE_MOUNT + "/"
    return app_folder()


def read_settings() -> "tuple[Settings, str]":
    """The settings as their files have them, and the app's folder."""
    folder = app_folder()
    try:
        found = load(folder + FILE_NAME, False) if has_settings(folder) else Settings()
    finally:
        unload("perdure.device", "schema settings_files")
    return found, folder


def size_of_new_journal() -> "int | None":
    """The settings' `journal_kib`. A wake is spared reading them if it cannot matter."""
    if not is_laptop() and _exists(app_folder() + FOLDER_NAME):
        return None
    return read_settings()[0].journal_kib


def has_settings(folder: str) -> bool:
    try:
        return _exists(folder + FILE_NAME) or _exists(folder + SECRETS_FILE_NAME)
    except OSError as error:
        # ENODEV means that there is no filesystem. Reading reports any other error.
        return bool(error.errno != _ENODEV)


def make_state_folder(folder: str, for_journal: bool = True) -> None:
    """Make a laptop's state folder. One `for_journal` must outlive a power cut."""
    try:
        if not _exists(folder):
            os.mkdir(folder)
            if for_journal:
                from perdure.flash.regions.file import sync_name

                sync_name(folder)
            with open(folder + "/.gitignore", "w") as file:
                file.write("*\n")
    except OSError as error:
        if error.errno != _EEXIST:  # Another process may have been quicker.
            raise JournalError("cannot make %s for the journal: %r" % (folder, error))


def open_region(journal_kib: "int | None") -> "Region":
    """This machine's journal. If there is none, one of `journal_kib` or the default."""
    from perdure.flash.regions.region import DEFAULT_BLOCKS, MAX_BLOCKS, MIN_BLOCKS

    if journal_kib is not None and not (
        isinstance(journal_kib, int)
        and journal_kib % 4 == 0
        and MIN_BLOCKS <= journal_kib // 4 <= MAX_BLOCKS
    ):
        raise ValueError(
            "journal_kib must be a multiple of 4 from %d to %d, not %r"
            % (MIN_BLOCKS * 4, MAX_BLOCKS * 4, journal_kib)
        )
    block_count = journal_kib and journal_kib // 4
    region: Region
    if is_laptop():
        from perdure.flash.regions.file import FileRegion

        folder = app_folder() + STATE_FOLDER
        make_state_folder(folder)
        region = FileRegion(folder + "/" + JOURNAL_FILE, block_count or DEFAULT_BLOCKS)
    elif virtual_board() and virtual_board().flash is None:
        from perdure.flash.regions.raw import RawRegion

        region = RawRegion("the virtual board's flash", virtual_board().region)
    else:
        region = open_board_region(block_count)
    if block_count not in (None, region.block_count):
        print(
            "perdure: %s keeps its %d KiB; `perdure repair --kib` resizes a journal"
            % (region.name, region.block_count * 4)
        )
    return region


def open_board_region(block_count: "int | None") -> "Region":
    """A board's journal. A new one goes in the best place that the board has."""
    root = _board_root()
    folder = root and root + FOLDER_NAME
    has_folder = bool(folder and _undo_interrupted_restore(folder))
    on_fat = (filesystem_at("/") or filesystem_at("/flash")) == "VfsFat"
    partition = _find_partition(PARTITION_LABEL)
    if partition is not None:
        if not (has_folder or on_fat and _has_fat_reservation()):
            return _open_partition(partition)
        if not _is_blank(partition):
            raise JournalError(
                "this board has two journals, in %s and in partition '%s'. Remove the "
                "first, or erase the partition."
                % (folder if has_folder else "the FAT volume", PARTITION_LABEL)
            )
    if not folder:
        raise JournalError("no filesystem is mounted at / or /flash to hold a journal")
    if on_fat:
        from perdure.device.fat import open_fat_region

        region = open_fat_region(_flash_under_root(), folder, has_folder, block_count)
        if region is not None:
            return region
    elif not has_folder:
        from perdure.flash.regions.folder import reserve

        reserve(folder, block_count)
    return _open_folder(folder)


def _open_folder(folder: str) -> "Region":
    """Writes to the files' blocks directly if it can, and else through the filesystem."""
    flash = _flash_under_root() if filesystem_at("/") == "VfsLfs2" else None
    if flash is not None:
        from perdure.flash.regions.block_map import find_blocks
        from perdure.flash.regions.reserved import ReservedFiles

        blocks = find_blocks(flash, folder)
        if blocks is not None:
            return ReservedFiles(flash, folder, blocks)
    from perdure.flash.regions.folder import count_files
    from perdure.flash.regions.mounts import warn_if_on_a_board
    from perdure.flash.regions.plain_files import PlainFiles

    region = PlainFiles(folder, count_files(folder))
    warn_if_on_a_board(folder)
    return region


def _open_partition(partition: "Any") -> "Region":
    from perdure.flash.regions.raw import RawRegion

    name = "partition '%s'" % PARTITION_LABEL
    if _is_encrypted(partition):
        # Erased flash would decrypt to noise, and a page could not be programmed twice.
        raise JournalError(
            "%s is encrypted, which the log cannot work with. Remove that flag from "
            "the partition table." % name
        )
    return RawRegion(name, partition)


def _has_fat_reservation() -> bool:
    from perdure.flash.regions.fat import find_reservation

    flash = _flash_under_root()
    return flash is not None and find_reservation(flash) is not None


def _undo_interrupted_restore(folder: str) -> bool:
    """Clear up after a `perdure restore` that was cut, and say if `folder` exists."""
    from perdure.flash.regions.folder import remove

    if _exists(folder + ".restoring"):
        raise JournalError(
            "`perdure restore` was interrupted on this board. Run it again."
        )
    found = _exists(folder)
    if not found and _exists(folder + ".old"):
        os.rename(folder + ".old", folder)
        found = True
    remove(folder + ".old")
    remove(folder + ".new")
    return found


def _board_root() -> "str | None":
    # Ports such as stm32 mount their own flash at /flash. An SD card is never chosen:
    # a boot without it would start an empty journal.
    return "/" if filesystem_at("/") else "/flash/" if filesystem_at("/flash") else None


def _flash_under_root() -> "Any":
    """The device that this port's boot script mounts at /, if it can be used directly."""
    from perdure.flash.regions.region import BLOCK_SIZE

    # Boards that come with TinyUF2 or Arduino's bootloader name it "ffat".
    flash = _find_partition("vfs") or _find_partition("ffat")
    if flash is not None and _is_encrypted(flash):
        return None
    if virtual_board():
        flash = virtual_board().flash
    elif flash is None:
        rp2 = rp2_module()
        flash = rp2 and rp2.Flash()
    return flash if flash and flash.ioctl(_IOCTL_BLOCK_SIZE, 0) == BLOCK_SIZE else None


def _find_partition(label: str) -> "Any":
    esp32 = esp32_module()
    found = esp32 and esp32.Partition.find(esp32.Partition.TYPE_DATA, label=label)
    return found[0] if found else None


def _is_encrypted(partition: "Any") -> bool:
    _type, _subtype, _address, _size, _label, encrypted = partition.info()
    return bool(encrypted)


def _is_blank(partition: "Any") -> bool:
    from perdure.flash.regions.region import PAGE_SIZE

    start = bytearray(PAGE_SIZE)
    for block in range(partition.ioctl(_IOCTL_BLOCK_COUNT, 0)):
        partition.readblocks(block, start, 0)
        if start != b"\xff" * len(start):
            return False
    return True


def _script_folder() -> str:
    """The main script's. A REPL, `-m` and launchers like pytest get the working folder."""
    if MICROPYTHON:
        script = sys.argv[0] if sys.argv else ""
        # The interpreter puts the script's real folder on the path, which still holds
        # after a chdir; the app may have put others before it.
        name = script[script.rfind("/") + 1 :]
        for folder in sys.path if script.endswith(".py") else ():
            if folder.startswith("/") and _exists(folder + "/" + name):
                return folder
    else:
        main = sys.modules.get("__main__")
        # Under `python -i`, only the loader remembers the script once it has ended.
        loaded = getattr(getattr(main, "__loader__", None), "path", "")
        script = getattr(main, "__file__", None) or loaded
        if script.endswith((".py", ".pyw")) and not getattr(main, "__spec__", None):
            paths: Any = sys.modules["os.path"]
            return str(paths.dirname(paths.realpath(script)))
    return str(os.getcwd())


def _exists(path: str) -> bool:
    try:
        return bool(os.stat(path))
    except OSError as error:
        if error.errno != _ENOENT:
            raise
        return False
