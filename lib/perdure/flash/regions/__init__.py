"""The places that the log can live in. Each is a block device, loaded when chosen.

The module `reserved` uses the blocks of LittleFS files, which `folder` makes and
`block_map` finds. `plain_files` uses the same files, through the filesystem. `raw` uses a
partition, or blocks that `fat` takes out of a FAT volume. `file` uses one file.
"""

from perdure._lazy import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.regions.file import FileRegion as FileRegion

_EXPORTS = ("file FileRegion ",)


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
