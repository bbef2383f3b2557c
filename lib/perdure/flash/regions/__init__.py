"""The places that the log can live in. Each is a block device, loaded when chosen."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.regions.file import FileRegion as FileRegion
else:
    from perdure._lazy import load

    def __getattr__(name):
        return load(__name__, name, ("file FileRegion ",))
