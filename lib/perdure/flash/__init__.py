"""A journal and a snapshot store in one log on raw flash; see docs/flash.md."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.store import FlashStore as FlashStore


def __getattr__(name: str) -> object:
    # Loaded on first use, so that importing a region does not load the log.
    if name == "FlashStore":
        from perdure.flash import store

        return getattr(store, name)
    raise AttributeError(name)
