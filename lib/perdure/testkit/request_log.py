"""Counts how often each request of a simulated fleet reaches an actor."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.dedup import Caller
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.requests import PendingRequest

# An attempt is followed for at least this long, and at most twice as long.
_KEPT_MS = 30_000
# Numbers that differ only in these bits are of at most 64 attempts.
_GROUP_BITS = 16


class _Entry:
    """One call of `request`, whatever numbers its attempts had."""

    runs = 0
    # Its caller was told that it has not run.
    is_denied = False

    def __init__(self, key: "Key") -> None:
        self.key = key


class RequestLog:
    """The `observer` of every node's `ClusterCore`."""

    # The first thing that went wrong.
    violation = ""
    _turned_ms = 0

    def __init__(self) -> None:
        # By the caller's token and the high bits of the attempt's number, then by that
        # number. One large table would not fit a fragmented MicroPython heap.
        self._newer: dict[tuple[int, int], dict[int, _Entry]] = {}
        self._older: dict[tuple[int, int], dict[int, _Entry]] = {}

    def expire(self, now_ms: int) -> None:
        if now_ms - self._turned_ms >= _KEPT_MS:
            self._older, self._newer, self._turned_ms = self._newer, {}, now_ms

    def on_attempt(self, core: "ClusterCore", request: "PendingRequest") -> None:
        entry = request.observed
        if entry is None:
            entry = request.observed = _Entry(request.key)

            def note_outcome(_: object, error: object) -> None:
                entry.is_denied = not getattr(error, "may_have_run", True)
                self._judge(entry)

            core.system.when_done(request, note_outcome)
        group = core.token, request.number >> _GROUP_BITS
        self._newer.setdefault(group, {})[request.number] = entry

    def on_run(self, caller: "Caller") -> None:
        group, number = (caller.origin, caller.number >> _GROUP_BITS), caller.number
        entry = self._newer.get(group, {}).get(number)
        entry = entry or self._older.get(group, {}).get(number)
        if entry:
            entry.runs += 1
            self._judge(entry)

    def _judge(self, entry: _Entry) -> None:
        if entry.runs and (entry.is_denied or entry.runs > 1) and not self.violation:
            how = "twice" if entry.runs > 1 else "though its error said otherwise"
            self.violation = "a request to %r ran %s" % (entry.key, how)
