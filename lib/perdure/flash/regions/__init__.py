"""The places that the log can live in. Each is a block device, loaded when chosen."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.regions.file import FileRegion as FileRegion


def __getattr__(name: str) -> object:
    if name == "FileRegion":
        from perdure.flash.regions.file import FileRegion

        return FileRegion
    raise AttributeError(name)
