"""Makes idle persistent actors give way, since they lose nothing by stopping."""

from perdure.actor.cell import IDLE
from perdure.cluster import _has_heap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.placement import Activation, Caller, Placement

# Kept free for frames, replies and the app, whatever the actors do.
_RESERVE_BYTES = 12288
# For the state that a busy actor may yet build, as when it recovers.
_GROWTH_BYTES = 4096
# How long a stopped actor's last calls to a server are waited for, and in what steps.
_LINGER_MS, _POLL_MS = 1000, 5


class Eviction:
    """Holds requests, in order, until there is room for their actors."""

    _is_due = False
    _evicted_ms = -_LINGER_MS
    _alarm: "Any" = (0, 0)

    def __init__(self, placement: "Placement", journal: object) -> None:
        self._placement = placement
        # All may write at once, so this much stays free for each persistent actor.
        self._working_bytes: int = getattr(journal, "_working_bytes", 1024)
        self._shed = getattr(journal, "_shed", bool)
        # Each is among the placement's callers, so `max_requests` bounds them.
        self.waiting: list[tuple[Caller, Key, object, int]] = []

    def deliver(
        self, key: "Key", message: object, caller: "Caller", flags: int
    ) -> None:
        activation = self._placement.activations.get(key)
        if activation and not activation.stop_by_ms:
            self._placement.deliver(key, message, caller, flags)
        else:
            self.waiting.append((caller, key, message, flags))
            self.look_again()

    def look_again(self, _: None = None) -> None:
        if self.waiting and not self._is_due:
            self._placement.core.system.call_with_retry(self._admit, None)
            self._is_due = True

    def _admit(self, _: None) -> None:
        self._is_due = is_full = False
        placement, waiting, at = self._placement, self.waiting, 0
        config, lookup = placement.core.config, placement.core.identity_lookup
        while at < len(waiting):
            caller, key, message, flags = waiting[at]
            activation = placement.activations.get(key)
            if not caller.is_alive():
                must_wait = False
            elif activation:
                must_wait = activation.stop_by_ms > 0
            elif key in placement.claims or placement.on_empty:
                must_wait = False
            else:
                must_wait = is_full = is_full or self._make_room()
            if must_wait:
                at += 1
                continue
            if not caller.is_alive():
                pass
            elif placement.on_empty or lookup.get(key) != config.member_name:
                caller.refuse("is no longer the owner")
            else:
                placement.deliver(key, message, caller, flags)
            # Only now, so that it is still here if that ran out of heap.
            del waiting[at]

    def _make_room(self) -> bool:
        """True if there is none for another actor now, but will be."""
        placement = self._placement
        core, claims = placement.core, len(placement.claims)
        count = len(placement.activations) + claims
        has_place = count < core.config.max_activations
        if has_place and self._has_heap_for(count, count):
            return False  # Without a look at each of a laptop's thousands.
        # Those that have yet to start may turn out to be persistent.
        writers = busy = claims
        oldest = None
        for activation in placement.activations.values():
            actor = activation.cell.actor
            if actor is None or hasattr(actor, "receive_recover"):
                writers += 1
                if activation.stop_by_ms or not _is_idle(activation):
                    busy += 1
                elif activation.idle_timeout_ms():
                    if not oldest or activation.used_ms < oldest.used_ms:
                        if not activation.has_other_work():
                            oldest = activation
        if has_place and self._has_heap_for(writers, busy):
            return False
        now_ms = core.system.toolbox.now_ms()
        if oldest:
            self._evicted_ms = now_ms
            oldest.drain()
        elif not busy:
            if not self._shed() or now_ms - self._evicted_ms >= _LINGER_MS:
                return False
            core.system.scheduler.cancel(self._alarm)
            self._alarm = core.after(_POLL_MS, self.look_again, None)
        return True

    def _has_heap_for(self, writers: int, busy: int) -> bool:
        working_bytes = self._working_bytes * (writers + 1)
        return _has_heap(_RESERVE_BYTES + working_bytes + _GROWTH_BYTES * busy)


def _is_idle(activation: "Activation") -> bool:
    cell, caller = activation.cell, activation.caller
    base: Any = getattr(cell.actor, "_perdure_base", None)
    return not (
        cell._state != IDLE
        or cell._mailbox
        or (caller and caller.is_alive())
        or (base and base._pending)
    )
