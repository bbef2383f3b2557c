"""Makes the LittleFS volume that a port's boot script mounts at /."""

from dataclasses import dataclass

from littlefs import LittleFS
from littlefs.context import UserContext
from littlefs.errors import LittleFSError

from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.deploy.plan import folders_of
from perdure_tools.errors import CommandError

# The newest format that MicroPython 1.25 reads. A Pico reformats what it cannot mount.
_DISK_VERSION = 0x00020001
_MAX_NAME_BYTES = 255
_READ_SIZE = 32


@dataclass(frozen=True)
class Volume:
    data: bytes
    free_blocks: int


def make_volume(files: dict[str, bytes], size: int, program_size: int) -> Volume:
    context = UserContext(size)
    # As in extmod/vfs_lfsx.c. The cache's size decides which files are kept inline.
    filesystem = LittleFS(
        context,
        mount=False,
        block_size=BLOCK_SIZE,
        block_count=size // BLOCK_SIZE,
        read_size=_READ_SIZE,
        prog_size=program_size,
        cache_size=4 * program_size,
        name_max=_MAX_NAME_BYTES,
        disk_version=_DISK_VERSION,
    )
    filesystem.format()
    filesystem.mount()
    try:
        for name in folders_of(files):
            filesystem.mkdir(name)
        for name, data in sorted(files.items()):
            with filesystem.open(name, "wb", buffering=0) as file:
                file.write(data)
    except LittleFSError as error:
        if error.code != LittleFSError.Error.LFS_ERR_NOSPC:
            raise CommandError(f"a board's filesystem cannot take {name}: {error}")
        largest = max(files, key=lambda name: len(files[name]))
        raise CommandError(
            f"the app does not fit the filesystem's {size // 1024:,} KiB. Its largest "
            f"file is {largest}, with {len(files[largest]) // 1024:,} KiB."
        )
    free_blocks = size // BLOCK_SIZE - filesystem.used_block_count
    return Volume(bytes(context.buffer), free_blocks)


def is_volume(data: bytes) -> bool:
    return b"littlefs" in (data[8:16], data[BLOCK_SIZE + 8 : BLOCK_SIZE + 16])
