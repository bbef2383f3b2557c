"""Counters, dicts and logs that outlive power cuts, with no actors; see docs/store.md."""

from perdure._lazy import load, refuse_star_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.errors import JournalError as JournalError
    from perdure.errors import JournalFull as JournalFull
    from perdure.store.counter import Counter as Counter
    from perdure.store.durable_dict import DurableDict as DurableDict
    from perdure.store.ring import RingLog as RingLog
    from perdure.store.store import Store as Store
    from perdure.store.value import LogEntry as LogEntry

_EXPORTS = (
    "counter Counter ",
    "durable_dict DurableDict ",
    "ring RingLog ",
    "store JournalError JournalFull Store ",
    "value LogEntry ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
