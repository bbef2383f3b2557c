"""A durable history, whose oldest entries go when their room is needed."""

from perdure import codec
from perdure.store.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Entries beyond the limit are deleted at least this many at a time, since that is a write.
_FEWEST_DELETED = 16


class RingLog(Value):
    kind = "log"
    _max_entries = 0
    # The number at which the next deletion is due.
    _trim_at = 0

    def set_limit(self, max_entries: int) -> None:
        if type(max_entries) is not int or max_entries < 1:
            raise ValueError("max_entries must be 1 or more, not %r" % (max_entries,))
        if max_entries != self._max_entries:
            self._max_entries, self._trim_at = max_entries, 0

    def append(self, value: "Any") -> int:
        """Returns the entry's number, from 1."""
        self.store.check_caller()
        number: int = self._change(self._appended, value)
        return number

    def _appended(self, value: "Any") -> "tuple[int, bytes]":
        payload = codec.encode(value)
        if self._max_entries and self._number >= self._trim_at:
            self._trim()
        return self._number + 1, payload

    def _restore(self, payload: bytes) -> None:
        """Not decoded, so that an app that has dropped its class can still append."""

    def _first_number(self) -> int:
        return self._number - self._max_entries + 1 if self._max_entries else 1

    def _trim(self) -> None:
        engine, limit = self.store.engine, self._max_entries
        most = limit + max(_FEWEST_DELETED, limit // 16)
        deleted_to = engine.wait(engine.deleted_to(self.name))
        if self._number - deleted_to >= most:
            deleted_to = self._number - limit
            engine.wait(engine.delete_to(self.name, deleted_to))
        self._trim_at = deleted_to + most
