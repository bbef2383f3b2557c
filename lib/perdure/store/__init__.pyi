from perdure.errors import JournalError as JournalError
from perdure.errors import JournalFull as JournalFull
from perdure.store.counter import Counter as Counter
from perdure.store.durable_dict import DurableDict as DurableDict
from perdure.store.ring import RingLog as RingLog
from perdure.store.store import Store as Store
from perdure.store.value import LogEntry as LogEntry
