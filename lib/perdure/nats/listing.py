"""Lists a journal's ids. Apart from the journal, since few boards ever ask."""

from perdure.nats.jetstream import untoken
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.nats.jetstream import Steps
    from perdure.nats.journal import NatsJournal

_AT_ONCE = 8


def persistence_ids(journal: "NatsJournal") -> "Steps[list[str]]":
    stream = journal._stream
    info = yield from stream.api("STREAM.INFO", {"subjects_filter": ">"})
    subjects = info["state"].get("subjects", ())
    if info.get("total", 0) > len(subjects):
        raise JournalError("%s has too many ids to list" % stream.name)
    names = [untoken(subject[len(stream.prefix) :]) for subject in subjects]
    ids = sorted(name for name in names if name is not None)
    found = []
    # An id that was only claimed has a subject too.
    for at in range(0, len(ids), _AT_ONCE):
        some = ids[at : at + _AT_ONCE]
        for name, highest in zip(some, list(map(journal.highest_sequence_nr, some))):
            if (yield from highest):
                found.append(name)
    return found
