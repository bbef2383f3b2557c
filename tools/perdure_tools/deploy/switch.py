"""Changes a board from one set of files to another, wholly or not at all.

New files wait in a staging folder, where the old app never looks. One rename, which
LittleFS makes atomic, then replaces boot.py with a script that moves them into place.
That script runs before anything else at every boot until it has finished, when it puts
the real boot.py back.
"""

from collections.abc import Callable

from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE
from perdure_tools.deploy.plan import Plan, folders_of
from perdure_tools.errors import CommandError
from perdure_tools.firmware.filesystem import make_volume
from perdure_tools.link.board_link import BoardLink

_STAGING = "perdure-deploy.tmp"
_BOOT = "boot.py"
_MAX_BOOT_BYTES = 1 << 16
# LittleFS keeps a folder in pairs of blocks, and needs a few more to move entries.
_BLOCKS_PER_FOLDER = 2
_ENTRIES_PER_PAIR = 32
_SPARE_BLOCKS = 4
# These program whole pages, and so keep files of up to 512 bytes inside their folder.
_INLINING_PLATFORMS = "rp2", "virtual"
_MAX_RP2_BLOCKS = 4096

_HEADING = b"# perdure deploy was interrupted. This finishes it, and then goes away.\n"
# Each step may be repeated. A new folder is moved whole, so none has to be made.
_FINISHER = """
import os
def finish(root, staging, feed):
    def kind(path):
        try:
            return os.stat(path)[0] & 0xC000
        except OSError as error:
            if error.errno != 2:
                raise
    def move(source, target):
        for name in os.listdir(source):
            feed()
            if kind(target + name) == 0x4000:
                move(source + '/' + name, target + name + '/')
            else:
                os.rename(source + '/' + name, target + name)
    with open(staging + '/stale') as stale:
        for line in stale:
            feed()
            path = line[:-1]
            if kind(root + path):
                os.remove(root + path)
            while path := path.rpartition('/')[0]:
                if kind(root + path) and not os.listdir(root + path):
                    os.rmdir(root + path)
    move(staging + '/files', root)
    if kind(staging + '/boot'):
        os.rename(staging + '/boot', root + 'boot.py')
    else:
        os.remove(root + 'boot.py')
finish({root!r}, {staging!r}, globals().get('feed', int))
if 'feed' not in globals():
    __import__('machine').soft_reset()
"""


def settle(link: BoardLink) -> None:
    """Clears away what an interrupted deploy has left."""
    root = link.facts.root
    if link.entries(root + _STAGING) is None:
        return
    if _BOOT in (link.entries(root) or {}):
        if link.read_file(root + _BOOT, _MAX_BOOT_BYTES).startswith(_HEADING):
            link.run(_finisher(root))  # It failed at boot; this shows why.
    link.remove_folder(root + _STAGING)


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
    staging = root + _STAGING
    files = {f"files/{name}": data for name, data in plan.send.items() if name != _BOOT}
    notes = {
        "stale": "".join(name + "\n" for name in plan.remove if name != _BOOT).encode(),
        "finisher": _HEADING + _finisher(root).encode(),
    }
    if _BOOT in plan.send:
        files["boot"] = plan.send[_BOOT]
    elif _BOOT in plan.seen and _BOOT not in plan.remove:
        notes["boot"] = link.read_file(root + _BOOT, _MAX_BOOT_BYTES)
    folders = ["", *(f"/{folder}" for folder in folders_of(["files/", *files]))]
    upgrade = "lib/perdure" in plan.seen and "/files/lib/perdure" in folders
    advice = "Delete some files"
    if upgrade:
        advice += ", or the old /lib/perdure with `mpremote rm -r :/lib/perdure`"
    _require_room(link, files | notes, len(folders), advice + ".")
    for folder in folders:
        link.make_folder(staging + folder)
    for name, data in files.items():
        link.write_file(f"{staging}/{name}", data, sent)
    for name, data in notes.items():
        link.write_file(f"{staging}/{name}", data)
    going = [name for name in (*plan.send, *plan.remove) if name in plan.seen]
    # The staging folder, its files/ and the finisher go too.
    approve(link.blocks_in(root + name for name in going) + 2 * _BLOCKS_PER_FOLDER + 1)
    link.rename(f"{staging}/finisher", root + _BOOT)
    link.run(_finisher(root))
    link.remove_folder(staging)


def _finisher(root: str) -> str:
    return _FINISHER.format(root=root, staging=root + _STAGING)


def _require_room(
    link: BoardLink, files: dict[str, bytes], folder_count: int, advice: str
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
    staged = {f"{_STAGING}/{name}": data for name, data in files.items()}
    volume = make_volume(staged, 2 * at_most * BLOCK_SIZE, PAGE_SIZE)
    # A folder may grow by a file that is moved into it before another shrinks.
    return 2 * at_most - volume.free_blocks + 2 * _SPARE_BLOCKS
