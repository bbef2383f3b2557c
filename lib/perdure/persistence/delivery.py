"""Sending a message until it is confirmed, across reboots."""

from perdure.actor.messages import Control
from perdure.actor.ref import check_ms
from perdure.persistence.destination import Destination
from perdure.persistence.errors import PersistenceError
from perdure.persistence.persistent_actor import PersistentActor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef

    # The last id issued, and each unconfirmed delivery as (id, path, message).
    DeliverySnapshot = tuple[int, list[tuple[int, str, Any]]]


class MaxUnconfirmedMessagesExceeded(PersistenceError):
    """`deliver` was called with `max_unconfirmed` deliveries unconfirmed."""


class UnconfirmedWarning:
    """A command to the sender: these (id, path, message) are still unconfirmed."""

    def __init__(self, unconfirmed_deliveries: "list[tuple[int, str, Any]]") -> None:
        self.unconfirmed_deliveries = unconfirmed_deliveries


class _Delivery:
    attempts = 0
    sent_ms = -1  # Until it has been sent.

    def __init__(self, destination: Destination, message: object) -> None:
        self.destination = destination
        self.message = message

    def send(self, sender: "ActorRef") -> None:
        self.attempts += 1
        self.sent_ms = sender.system.toolbox.now_ms()
        self.destination.tell(self.message, sender)


class AtLeastOnceDelivery(PersistentActor):
    """Call `deliver` and `confirm_delivery` from the code that applies events, so
    that recovery calls them again. Neither stores anything by itself."""

    redeliver_interval_ms = 5000
    redelivery_burst_limit = 8
    warn_after_attempts = 5
    max_unconfirmed = 256
    number_of_unconfirmed = 0

    _perdure_last_id = 0
    _perdure_unconfirmed: "dict[int, _Delivery]"
    _perdure_alarm: "Any" = None

    def deliver(
        self, destination: "ActorRef | str", make_message: "Callable[[int], object]"
    ) -> int:
        """Send `make_message(delivery_id)` until it is confirmed. Returns the id."""
        # A stored event has to be replayed, even if it went over the limit.
        recovered = self._perdure_base._recovered
        if recovered and self.number_of_unconfirmed >= self.max_unconfirmed:
            raise MaxUnconfirmedMessagesExceeded(
                "%s has %d unconfirmed deliveries, which is its max_unconfirmed"
                % (self.ref.path, self.number_of_unconfirmed)
            )
        delivery_id = self._perdure_last_id + 1
        target = Destination(self.system, destination)
        delivery = _Delivery(target, make_message(delivery_id))
        self._perdure_unconfirmed[delivery_id] = delivery
        self._perdure_last_id = delivery_id
        if recovered:
            delivery.send(self.ref)
        self._perdure_update()
        return delivery_id

    def confirm_delivery(self, delivery_id: int) -> bool:
        """True the first time that a known id is confirmed."""
        known = self._perdure_unconfirmed.pop(delivery_id, None) is not None
        self._perdure_update()
        return known

    def get_delivery_snapshot(self) -> "DeliverySnapshot":
        """Plain values, to be saved inside a snapshot. `retention` does that itself."""
        ids = sorted(self._perdure_unconfirmed)
        return self._perdure_last_id, self._perdure_describe(ids)

    def set_delivery_snapshot(self, snapshot: "DeliverySnapshot") -> None:
        """Restore what `get_delivery_snapshot` gave. Each delivery is then due."""
        last_id, unconfirmed = snapshot
        self._perdure_last_id = last_id
        self._perdure_unconfirmed = {}
        for delivery_id, path, message in unconfirmed:
            destination = Destination(self.system, path)
            self._perdure_unconfirmed[delivery_id] = _Delivery(destination, message)
        self._perdure_update()

    def perdure_prepare(self) -> None:
        check_ms("redeliver_interval_ms", self.redeliver_interval_ms, 1)
        self._perdure_unconfirmed = {}
        super().perdure_prepare()

    def perdure_end(self) -> None:
        super().perdure_end()
        if self._perdure_alarm is not None:
            self._perdure_update()

    def _perdure_notes(self) -> "dict[str, Any]":
        return {"deliveries": self.get_delivery_snapshot()}

    def _perdure_restore(self, notes: "dict[str, Any]") -> None:
        if "deliveries" in notes:
            self.set_delivery_snapshot(notes["deliveries"])

    def _perdure_recovered(self) -> None:
        self._perdure_redeliver()

    def _perdure_describe(self, ids: "list[int]") -> "list[tuple[int, str, Any]]":
        table = self._perdure_unconfirmed
        return [(key, table[key].destination.path, table[key].message) for key in ids]

    def _perdure_update(self) -> None:
        """Update the count, and run the timer only while a delivery is unconfirmed."""
        self.number_of_unconfirmed = len(self._perdure_unconfirmed)
        scheduler = self.system.scheduler
        needed = self.number_of_unconfirmed and self._perdure_base._recovered
        if needed and self._perdure_alarm is None:
            # Urgent, so that resending goes on while commands are held back.
            delay_ms = max(1, self.redeliver_interval_ms // 2)
            tick = Control(self._perdure_tick, None)
            self._perdure_alarm = scheduler.after(delay_ms, self.ref.tell_urgent, tick)
        elif not needed and self._perdure_alarm is not None:
            scheduler.cancel(self._perdure_alarm)
            self._perdure_alarm = None

    def _perdure_tick(self, cell: object, _: None) -> None:
        if self._perdure_alarm is not None:
            self.system.scheduler.cancel(self._perdure_alarm)
            self._perdure_alarm = None
            self._perdure_redeliver()

    def _perdure_redeliver(self) -> None:
        self._perdure_update()
        table = self._perdure_unconfirmed
        overdue_ms = self.system.toolbox.now_ms() - self.redeliver_interval_ms
        # Resend those that have waited longest, or the lowest ids would fill every burst.
        burst: list[tuple[int, int]] = []
        for delivery_id, delivery in table.items():
            if delivery.sent_ms < 0 or delivery.sent_ms <= overdue_ms:
                burst.append((delivery.sent_ms, delivery_id))
                if len(burst) > self.redelivery_burst_limit:
                    burst.remove(max(burst))
        to_warn_of = []
        for delivery_id in sorted(delivery_id for _, delivery_id in burst):
            if table[delivery_id].attempts == self.warn_after_attempts:
                to_warn_of.append(delivery_id)
            table[delivery_id].send(self.ref)
        if to_warn_of:
            warning = UnconfirmedWarning(self._perdure_describe(to_warn_of))
            self.ref.tell_unbounded(warning, self.ref)
