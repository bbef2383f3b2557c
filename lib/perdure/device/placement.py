"""Where the settings, the crashes and the journal are on this machine."""

import sys

from perdure.device.ports import is_laptop, is_there

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.device.settings import Settings
    from perdure.flash.regions.region import Region


def folders() -> "tuple[str, str]":
    """That of the settings, and that of what Perdure writes. Each ends in a slash."""
    if is_laptop():
        from perdure.device.laptop import STATE_FOLDER, app_folder

        return app_folder(), app_folder() + STATE_FOLDER + "/"
    has_vfs = sys.implementation.name == "micropython"
    mounts = {at: each for each, at in __import__("vfs").mount()} if has_vfs else {}
    root = "/flash/" if "/flash" in mounts and "/" not in mounts else "/"
    if type(mounts.get("/")).__name__ == "VfsFat":
        _load_region_parts("folder mounts extent fat_table reservation")
        from perdure.device.board import state_folder_on_fat

        return root, state_folder_on_fat() or root
    return root, root


def find_settings(folder: str) -> "Settings | None":
    """None if the app has neither file, which spares a board the reader's heap."""
    path = folder + "perdure.json"
    try:
        if not is_there(path) and not is_there(folder + "perdure.secrets.json"):
            return None
    except OSError as error:
        if error.errno == 19:  # ENODEV: no filesystem. Reading reports any other error.
            return None
    # Lowest first, and not nested: a board's stack is small.
    for name in "settings", "strict_json":
        __import__("perdure.device." + name)
    from perdure.device.settings_rules import read_settings

    return read_settings(path, required=False)


def blocks_in(journal_kib: "int | None") -> "int | None":
    if journal_kib is None:
        return None
    from perdure.flash.regions.folder import MAX_BLOCKS, MIN_BLOCKS

    if (
        not isinstance(journal_kib, int)
        or journal_kib % 4
        or not MIN_BLOCKS <= journal_kib // 4 <= MAX_BLOCKS
    ):
        raise ValueError(
            "journal_kib must be a multiple of 4 from %d to %d, not %r"
            % (MIN_BLOCKS * 4, MAX_BLOCKS * 4, journal_kib)
        )
    return journal_kib // 4


def _load_region_parts(names: str) -> None:
    # Lowest first, and not nested: a board's stack is small.
    for name in names.split():
        __import__("perdure.flash.regions." + name)


def open_region(block_count: "int | None") -> "Region":
    _load_region_parts("folder mounts")
    virtual_board = sys.modules.get("virtual_board")
    region: "Region"
    if virtual_board is not None and virtual_board.flash is None:
        from perdure.flash.regions.raw import RawRegion

        region = RawRegion("the virtual board's flash", virtual_board.region)
    elif is_laptop():
        from perdure.device.laptop import open_laptop_region

        region = open_laptop_region(block_count)
    else:
        from perdure.device.board import open_board_region

        region = open_board_region(block_count)
    if block_count not in (None, region.block_count):
        print(
            "perdure: %s keeps its %d KiB; `perdure repair --kib` resizes a journal"
            % (region.name, region.block_count * 4)
        )
    return region
