"""Makes room on a full member by stopping idle persistent actors, which lose nothing."""

from perdure.cluster.config import RESERVE_BYTES, has_heap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.scheduler import Alarm
    from perdure.cluster.dedup import Caller
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.placement import Placement

# For the state that a busy actor may yet build, as when it recovers.
_GROWTH_BYTES = 4096
# How long a stopped actor's last calls to a server are waited for, and in what steps.
_LINGER_MS, _LINGER_STEP_MS = 1000, 5


class Eviction:
    """Holds requests, in order, until there is room for their actors."""

    _is_due = False
    _evicted_ms = -_LINGER_MS
    _alarm: "Alarm | None" = None

    def __init__(self, placement: "Placement") -> None:
        self._placement = placement
        self._journal: Any = placement.core.system.journal
        # Each is in the deduplication cache, so `max_requests` bounds them.
        self.waiting: list[tuple[Key, object, Caller, int]] = []

    def deliver(
        self, key: "Key", message: object, caller: "Caller", flags: int
    ) -> None:
        activation = self._placement.activations.get(key)
        if activation and not activation.stop_by_ms:
            self._placement.deliver(key, message, caller, flags)
        else:
            self.waiting.append((key, message, caller, flags))
            self.look_again()

    def look_again(self, _: None = None) -> None:
        """Schedule another attempt to admit the waiting requests, as there may be room
        now."""
        if self.waiting and not self._is_due:
            self._placement.core.system.call_with_retry(self._admit, None)
            self._is_due = True

    def _admit(self, _: None) -> None:
        self._is_due = is_full = False
        placement, waiting, at = self._placement, self.waiting, 0
        lookup = placement.core.identity_lookup
        while at < len(waiting):
            key, message, caller, flags = waiting[at]
            if caller.is_alive():
                activation = placement.activations.get(key)
                if activation:
                    must_wait = activation.stop_by_ms > 0
                elif key in placement.claims or placement.on_empty:
                    must_wait = False
                else:
                    must_wait = is_full = is_full or self._make_room()
                if must_wait:
                    at += 1
                    continue
                if placement.on_empty or not lookup.is_local(lookup.get(key)):
                    caller.refuse("is no longer the owner")
                else:
                    placement.deliver(key, message, caller, flags)
            # Only now, so that it is still here if that ran out of heap.
            del waiting[at]

    def _make_room(self) -> bool:
        """Evict an idle actor if need be. True if a new actor must wait for room."""
        placement = self._placement
        system, claims = placement.core.system, len(placement.claims)
        count = len(placement.activations) + claims
        has_place = count < placement.core.config.max_activations
        if has_place and self._has_heap_for(count, count):
            # This skips the scan below, which is slow with thousands of actors.
            return False
        # Those that have yet to start may turn out to be persistent.
        persistent = busy = claims
        oldest = None
        for activation in placement.activations.values():
            actor = activation.cell.actor
            if actor is None or actor.perdure_persistent:
                persistent += 1
                if not activation.is_idle():
                    busy += 1
                elif activation.idle_timeout_ms():
                    if not oldest or activation.used_ms < oldest.used_ms:
                        if not activation.has_other_work():
                            oldest = activation
        if has_place and self._has_heap_for(persistent, busy):
            return False
        now_ms = system.toolbox.now_ms()
        if oldest:
            self._evicted_ms = now_ms
            oldest.drain()
        elif not busy:
            will_free_more = self._journal.release_memory()
            if not will_free_more or now_ms - self._evicted_ms >= _LINGER_MS:
                return False
            system.scheduler.cancel(self._alarm)
            self._alarm = system.scheduler.after(_LINGER_STEP_MS, self.look_again, None)
        return True

    def _has_heap_for(self, persistent: int, busy: int) -> bool:
        # All of them may write at once, and so may the new one.
        working_bytes = self._journal.working_bytes * (persistent + 1)
        return has_heap(RESERVE_BYTES + working_bytes + _GROWTH_BYTES * busy)
