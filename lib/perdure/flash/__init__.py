"""A log on raw flash, and a journal and a snapshot store in it.

`Engine` is the log's interface, and needs neither actors nor persistence. `FlashStore`
puts the journal and the snapshot store on top of it.
"""

from perdure._lazy import load, refuse_star_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.allocator import Usage as Usage
    from perdure.flash.caretaker import JournalNearlyFull as JournalNearlyFull
    from perdure.flash.engine import Engine as Engine
    from perdure.flash.events import Event as Event
    from perdure.flash.store import FlashStore as FlashStore

_EXPORTS = (
    "*blocks ",
    "*index ",
    "*log ",
    "events Event ",
    "*mount ",
    # Compiling this and the allocator takes the most heap, so they come before the
    # smaller modules that they import.
    "*engine Engine ",
    "allocator Usage ",
    "*caretaker JournalNearlyFull ",
    "*snapshots ",
    "*journal ",
    "store FlashStore ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
