"""Placement under a lock, which rules out a second activation while views differ."""

from perdure.cluster.placement import Placement
from perdure.future import ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.scheduler import Alarm
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.dedup import Caller
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.placement import Activation
    from perdure.future import Future

# The lease is looked at once a second, so activations get a second or more to stop.
_MARGIN_MS = 2000


class PlacementLock:
    """The base class of placement locks. It grants every claim.

    In a shared lock, a member's claims are valid only while its lease lasts.
    """

    # When the lease ends unless it is renewed, by `toolbox.now_ms()`. None: never.
    expires_ms: "int | None" = None

    def attach(self, core: "ClusterCore") -> None:
        """Called at each start of a member, which is `core.member`."""

    def acquire(self, kind: str, identity: str) -> "Future[str | None]":
        """Claim the identity. The result is None, or the name of who holds it."""
        return ready(None)

    def release(self, kind: str, identity: str) -> "Future[None]":
        """Give up a claim. An `acquire` that is called later must take effect later."""
        return ready(None)


class LockedPlacement(Placement):
    """Activates an actor only under the lock, unless its kind has homes."""

    def __init__(self, core: "ClusterCore", lock: PlacementLock) -> None:
        super().__init__(core)
        self._lock = lock
        # The requests that wait for each claim. None once they have waited too long.
        self.claims: dict[Key, list[tuple[object, Caller, int]] | None] = {}
        lock.attach(core)

    def deliver(
        self, key: "Key", message: object, caller: "Caller", flags: int
    ) -> None:
        claims, config = self.claims, self.core.config
        if not self._needs_lock(key):
            super().deliver(key, message, caller, flags)
        elif self._is_lease_ending():
            caller.refuse("has no lease on the placement lock")
        elif key in self.activations:
            super().deliver(key, message, caller, flags)
        elif key in claims:
            waiting = claims[key]
            if waiting is None or len(waiting) >= config.max_requests:
                caller.refuse("is still waiting for the placement lock")
            else:
                waiting.append((message, caller, flags))
        elif len(claims) >= config.max_requests:
            caller.refuse("is waiting for %d placement locks" % len(claims))
        else:
            self._claim(key, [(message, caller, flags)])

    def _claim(self, key: "Key", waiting: "list[tuple[object, Caller, int]]") -> None:
        system, timeout_ms = self.core.system, self.core.config.activation_timeout_ms
        claim, alarm = self._lock.acquire(*key) or ready(None), None
        try:
            self.claims[key] = waiting
            alarm = system.scheduler.after(timeout_ms, self._give_up, key)
            system.when_done(
                claim, lambda holder, error: self._on_claimed(key, alarm, holder, error)
            )
        except MemoryError:
            # Nothing would ever end this claim, so the next request makes another.
            self.claims.pop(key, None)
            system.scheduler.cancel(alarm)
            raise

    def _give_up(self, key: "Key") -> None:
        waiting, self.claims[key] = self.claims[key], None
        timeout_ms = self.core.config.activation_timeout_ms
        for _, caller, _ in waiting or ():
            caller.refuse("got no placement lock within %d ms" % timeout_ms)

    def _on_claimed(
        self, key: "Key", alarm: "Alarm | None", holder: "str | None", error: object
    ) -> None:
        """It is called again if it runs out of heap."""
        lookup = self.core.identity_lookup
        self.core.system.scheduler.cancel(alarm)
        why = None
        if error is not None:
            why = "got no placement lock: %r" % error
        elif holder is not None:
            why = "found the identity locked by %r" % holder
        elif self.on_empty or self._is_lease_ending():
            why = "takes no requests now"
        elif not lookup.is_local(lookup.get(key)):
            why = "is no longer the owner"
        waiting = self.claims[key]
        while waiting:
            message, caller, flags = waiting[0]
            if why:
                caller.refuse(why)
            else:
                super().deliver(key, message, caller, flags)
            del waiting[0]
        # After an error too: the claim may have been stored with its answer lost.
        if holder is None and key not in self.activations:
            self._release(key)
        del self.claims[key]

    def on_stopped(self, activation: "Activation") -> None:
        key = activation.key
        if self._needs_lock(key) and self.activations.get(key) is activation:
            self._release(key)
        super().on_stopped(activation)

    def _release(self, key: "Key") -> None:
        def warn_of_failure(_: object, error: object) -> None:
            if error is not None:
                self.core.warn("could not unlock %r: %r" % (key, error))

        try:
            released = self._lock.release(*key) or ready(None)
            self.core.system.when_done(released, warn_of_failure)
        except Exception as error:
            warn_of_failure(None, error)

    def _needs_lock(self, key: "Key") -> bool:
        kind, _ = key
        return kind not in self.core.config.homes

    def _is_lease_ending(self) -> bool:
        expires_ms = self._lock.expires_ms
        now_ms = self.core.system.toolbox.now_ms()
        return expires_ms is not None and now_ms >= expires_ms - _MARGIN_MS

    def _sweep(self, _: None) -> None:
        # Alarms ring before any actor's turn, so this also holds after a long pause.
        if self._is_lease_ending():
            for key in sorted(self.activations):
                if self._needs_lock(key):
                    self.activations[key].cell.stop()
        super()._sweep(None)
