"""A journal and a snapshot store in one log on raw flash; see docs/flash.md."""

from perdure._lazy import load, refuse_star_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.store import FlashStore as FlashStore
    from perdure.flash.usage import JournalNearlyFull as JournalNearlyFull
    from perdure.flash.usage import Usage as Usage

_EXPORTS = (
    "*usage JournalNearlyFull Usage ",
    "*blocks ",
    "*streams ",
    "*log ",
    "*mount ",
    "*room ",
    "*engine ",
    "*caretaker ",
    "*journal ",
    "store FlashStore ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
