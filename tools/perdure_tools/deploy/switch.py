"""Changes a board from one set of files to another, wholly or not at all.

New files wait in a staging folder, where the old app never looks. One rename, which
LittleFS makes atomic, then replaces boot.py with a script that moves them into place.
That script runs before anything else at every boot until it has finished, when it puts
the real boot.py back. An update over the network adds a trial; see `scripts`.
"""

from collections.abc import Callable, Iterable

from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE
from perdure.management.protocol import FINISHER, STAGING
from perdure_tools.deploy.main_scripts import trial_main
from perdure_tools.deploy.plan import Plan, folders_of
from perdure_tools.deploy.scripts import HEADING, script
from perdure_tools.errors import CommandError
from perdure_tools.firmware.filesystem import make_volume
from perdure_tools.link.board_link import BoardFiles, BoardLink

_BOOT = "boot.py"
_MAX_BOOT_BYTES = 1 << 16
# LittleFS keeps a folder in pairs of blocks, and needs a few more to move entries.
_BLOCKS_PER_FOLDER = 2
_ENTRIES_PER_PAIR = 32
_SPARE_BLOCKS = 4
# These program whole pages, and so keep files of up to 512 bytes inside their folder.
_INLINING_PLATFORMS = "rp2", "virtual"
_MAX_RP2_BLOCKS = 4096

# An update over the network has the most: it switches, tries, and goes back.
_MOST_SCRIPTS = 3


def settle(link: BoardLink) -> None:
    """Clears away what an interrupted deploy has left."""
    root = link.facts.root
    if link.entries(root + STAGING) is None:
        return
    for _ in range(_MOST_SCRIPTS):
        if _BOOT in (link.entries(root) or {}):
            boot = link.read_file(root + _BOOT, _MAX_BOOT_BYTES)
            if boot.startswith(HEADING):
                link.run(boot.decode())  # If it failed at boot, this shows why.
    link.remove_folder(root + STAGING)


def switch(
    link: BoardLink,
    plan: Plan,
    sent: Callable[[int], None],
    approve: Callable[[int], None],
) -> None:
    """`sent` is told the size of each piece of the plan's files as it goes.

    `approve` may still refuse, once all is staged. It is told about how many blocks
    the switch will free.
    """
    root = link.facts.root
    staging = root + STAGING
    files = _staged_files(plan)
    notes = {"stale": _listing(plan.remove), FINISHER: script(root, "finish")}
    if (boot := _next_boot(link, plan)) is not None:
        (files if _BOOT in plan.send else notes)["boot"] = boot
    folders = ["", *(f"/{folder}" for folder in folders_of(["files/", *files]))]
    upgrade = "lib/perdure" in plan.seen and "/files/lib/perdure" in folders
    advice = "Delete some files"
    if upgrade:
        advice += ", or the old /lib/perdure with `mpremote rm -r :/lib/perdure`"
    require_room(link, files | notes, len(folders), advice + ".")
    for folder in folders:
        link.make_folder(staging + folder)
    for name, data in files.items():
        link.write_file(f"{staging}/{name}", data, sent)
    for name, data in notes.items():
        link.write_file(f"{staging}/{name}", data)
    going = [name for name in (*plan.send, *plan.remove) if name in plan.seen]
    # The staging folder, its files/ and the finisher go too.
    approve(link.blocks_in(root + name for name in going) + 2 * _BLOCKS_PER_FOLDER + 1)
    link.rename(f"{staging}/{FINISHER}", root + _BOOT)
    link.run(notes[FINISHER].decode())
    link.remove_folder(staging)


def staged_for_trial(
    board: BoardFiles, plan: Plan, limit_ms: int, ignores_errors: bool, heading: str
) -> dict[str, bytes]:
    """All that the staging folder must hold. `heading` begins the record of a rollback."""
    root = board.facts.root
    going = [name for name in (*plan.send, *plan.remove) if name in plan.seen]
    staged = _staged_files(plan) | {
        "stale": _listing(plan.remove),
        "going": _listing(going),
        "added": _listing(name for name in plan.send if name not in plan.seen),
        "main.py": trial_main(root),
        FINISHER: script(root, "begin_trial"),
        "boot": script(root, "guard_trial", limit_ms, ignores_errors),
        "roll-back": script(root, "roll_back", heading),
    }
    if _BOOT in plan.seen:
        staged["old-boot"] = board.read_file(root + _BOOT, _MAX_BOOT_BYTES)
    if (boot := _next_boot(board, plan)) is not None:
        staged["new-boot"] = boot
    return staged


def _staged_files(plan: Plan) -> dict[str, bytes]:
    return {f"files/{name}": data for name, data in plan.send.items() if name != _BOOT}


def _listing(names: Iterable[str]) -> bytes:
    return "".join(name + "\n" for name in names if name != _BOOT).encode()


def _next_boot(board: BoardFiles, plan: Plan) -> bytes | None:
    if _BOOT in plan.seen and _BOOT not in (*plan.send, *plan.remove):
        return board.read_file(board.facts.root + _BOOT, _MAX_BOOT_BYTES)
    return plan.send.get(_BOOT)


def require_room(
    link: BoardFiles, files: dict[str, bytes], folder_count: int, advice: str
) -> None:
    block_size, free = link.space()
    # A block of a long file also holds pointers, eight bytes on average.
    needed = sum(-(-len(data) // (block_size - 8)) for data in files.values())
    needed += _BLOCKS_PER_FOLDER * (folder_count + len(files) // _ENTRIES_PER_PAIR)
    needed += _SPARE_BLOCKS
    inlines = link.facts.platform in _INLINING_PLATFORMS and block_size == BLOCK_SIZE
    if inlines and free < needed <= _MAX_RP2_BLOCKS:
        needed = min(needed, _blocks_when_inlined(files, needed))
    if needed > free:
        raise CommandError(
            f"the board's filesystem is too full: the new files need "
            f"{needed * block_size // 1024} KiB beside the old ones, and "
            f"{free * block_size // 1024} are free. Nothing was changed. {advice}"
        )


def _blocks_when_inlined(files: dict[str, bytes], at_most: int) -> int:
    """The blocks that the files take, measured by writing them to a littlefs image.

    littlefs stores a small file in its folder's block, and half of the packed files are
    that small.
    """
    staged = {f"{STAGING}/{name}": data for name, data in files.items()}
    volume = make_volume(staged, 2 * at_most * BLOCK_SIZE, PAGE_SIZE)
    # A folder may grow by a file that is moved into it before another shrinks.
    return 2 * at_most - volume.free_blocks + 2 * _SPARE_BLOCKS
