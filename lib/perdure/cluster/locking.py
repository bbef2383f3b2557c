"""Placement under a lock, which rules out a second activation while views differ."""

from perdure.cluster.placement import Placement
from perdure.future import ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.placement import Activation, Caller
    from perdure.future import Future

# The lease is looked at once a second, so activations get a second or more to stop.
_MARGIN_MS = 2000


class PlacementLock:
    """The contract, and as it stands the local default, which grants everything.

    A shared lock counts a claim only while its member's one lease lasts.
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
    def __init__(self, core: "ClusterCore", lock: PlacementLock) -> None:
        super().__init__(core)
        self._lock = lock
        # The requests that wait for each claim. None once they have waited too long.
        self.claims: dict[Key, list[Any] | None] = {}
        lock.attach(core)

    def deliver(
        self, key: "Key", message: object, caller: "Caller", flags: int
    ) -> None:
        claims = self.claims
        if key[0] in self.core.config.homes:
            super().deliver(key, message, caller, flags)  # It has no rival to fear.
        elif self._lapsing():
            caller.refuse("has no lease on the placement lock")
        elif key in self.activations:
            super().deliver(key, message, caller, flags)
        elif key in claims:
            waiting = claims[key]
            if waiting is None or len(waiting) >= self.core.config.max_requests:
                caller.refuse("is still waiting for the placement lock")
            else:
                waiting.append((message, caller, flags))
        elif len(claims) >= self.core.config.max_requests:
            caller.refuse("is waiting for %d placement locks" % len(claims))
        else:
            claim = self._lock.acquire(*key)
            claims[key] = [(message, caller, flags)]
            core = self.core
            alarm = core.after(core.config.activation_timeout_ms, self._give_up, key)

            def claimed(*outcome: object) -> None:
                # As a signal, since the frame's arrival has used half of the stack.
                core.system.call_soon(
                    lambda _: self._claimed(key, alarm, *outcome), None
                )

            core.when_done(claim, claimed)

    def _give_up(self, key: "Key") -> None:
        waiting, self.claims[key] = self.claims[key], None
        timeout_ms = self.core.config.activation_timeout_ms
        for _, caller, _ in waiting or ():
            caller.refuse("got no placement lock within %d ms" % timeout_ms)

    def _claimed(self, key: "Key", alarm: "Any", holder: "Any", error: "Any") -> None:
        core = self.core
        core.system.scheduler.cancel(alarm)
        why = None
        if error is not None:
            why = "got no placement lock: %r" % error
        elif holder is not None:
            why = "found the identity locked by %r" % holder
        elif self.on_empty or self._lapsing():
            why = "takes no requests now"
        elif core.identity_lookup.get(key) != core.config.member_name:
            why = "is no longer the owner"
        for message, caller, flags in self.claims.pop(key) or ():
            if why:
                caller.refuse(why)
            else:
                Placement.deliver(self, key, message, caller, flags)
        # After an error too: the claim may have been stored with its answer lost.
        if holder is None and key not in self.activations:
            self._release(key)

    def stopped(self, activation: "Activation") -> None:
        key = activation.key
        if (
            key[0] not in self.core.config.homes
            and self.activations.get(key) is activation
        ):
            self._release(key)
        super().stopped(activation)

    def _release(self, key: "Key") -> None:
        def done(_: object, error: "Exception | None") -> None:
            if error is not None:
                self.core.warn("could not unlock %r: %r" % (key, error))

        try:
            self.core.when_done(self._lock.release(*key), done)
        except Exception as error:
            done(None, error)

    def _lapsing(self) -> bool:
        expires_ms = self._lock.expires_ms
        now_ms = self.core.system.toolbox.now_ms()
        return expires_ms is not None and now_ms >= expires_ms - _MARGIN_MS

    def _sweep(self, _: None) -> None:
        # Alarms ring before any actor's turn, so this also holds after a long pause.
        if self._lapsing():
            for key in sorted(self.activations):
                if key[0] not in self.core.config.homes:
                    self.activations[key].cell.stop()
        super()._sweep(None)
