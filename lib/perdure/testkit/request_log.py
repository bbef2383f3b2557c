"""Counts how often each request of a simulated fleet reaches an actor."""

from perdure.cluster.placement import REQUEST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.placement import Caller

# An attempt is followed for at least this long, and at most twice as long.
_KEPT_MS = 30_000


class _Entry:
    """One call of `request`, whatever numbers its attempts had."""

    runs = 0
    # Its caller was told that it has not run.
    is_denied = False

    def __init__(self, key: "tuple[str, str]") -> None:
        self.key = key


class RequestLog:
    # The first thing that went wrong.
    violation = ""
    _turned_ms = 0

    def __init__(self) -> None:
        # By the caller's token and the attempt's number.
        self._newer: dict[tuple[int, int], _Entry] = {}
        self._older: dict[tuple[int, int], _Entry] = {}

    def expire(self, now_ms: int) -> None:
        if now_ms - self._turned_ms >= _KEPT_MS:
            self._older, self._newer, self._turned_ms = self._newer, {}, now_ms

    def watch_requests(self, core: "Any") -> None:
        send = core.send

        def note_and_send(address: object, message: "list[Any]", left_ms: int) -> None:
            if message[0] == REQUEST and message[1] == core.token:
                self._note_sent(core.token, core.requests.pending.get(message[2]))
            send(address, message, left_ms)

        core.send = note_and_send

    def watch_actors(self, placement: "Any") -> None:
        hand_over = placement.hand_over

        def note_and_hand_over(cell: object, caller: "Caller", *rest: object) -> None:
            attempt = caller.origin, caller.number
            entry = self._newer.get(attempt) or self._older.get(attempt)
            try:
                hand_over(cell, caller, *rest)
            finally:
                if entry and caller.has_run:
                    entry.runs += 1
                    self._judge(entry)

        placement.hand_over = note_and_hand_over

    def _note_sent(self, token: int, request: "Any") -> None:
        if request is None:
            return
        if not hasattr(request, "log_entry"):
            request.log_entry = _Entry(request.key)
            request.listen(lambda: self._note_outcome(request))
        self._newer[token, request.number] = request.log_entry

    def _note_outcome(self, request: "Any") -> None:
        entry = request.log_entry
        entry.is_denied = not getattr(request._error, "may_have_run", True)
        self._judge(entry)

    def _judge(self, entry: _Entry) -> None:
        if entry.runs and (entry.is_denied or entry.runs > 1) and not self.violation:
            how = "twice" if entry.runs > 1 else "though its error said otherwise"
            self.violation = "a request to %r ran %s" % (entry.key, how)
