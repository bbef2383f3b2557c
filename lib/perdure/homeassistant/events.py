"""An entity for what happens at a moment and has no state, such as a doorbell's ring."""

import json

from perdure.homeassistant.entity import Entity, checked_texts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem

_MAX_WAITING = 16
# Home Assistant takes an event as new, so one that has waited longer is dropped.
_MAX_AGE_MS = 60_000


class Event(Entity):
    component = "event"

    def __init__(
        self, system: "ActorSystem", name: str, types: "Any", **options: "Any"
    ) -> None:
        self._types = checked_texts(name, "types", types)
        # Each with the `now_ms` at which it happened.
        self._waiting: "list[tuple[int, str]]" = []
        super().__init__(system, name, {"evt_typ": self._types}, **options)

    def fire(self, event_type: "str | None" = None) -> None:
        """Tell Home Assistant, at most once. The default is the first of the types."""
        event_type = self._types[0] if event_type is None else event_type
        if event_type not in self._types:
            raise ValueError("%r has no type %r" % (self, event_type))
        if self.bridge:
            if len(self._waiting) == _MAX_WAITING:
                self._drop_oldest()
            self._waiting.append((self._system.toolbox.now_ms(), event_type))
            self.mark_changed()

    def payload(self) -> "str | None":
        waiting, now_ms = self._waiting, self._system.toolbox.now_ms()
        while waiting and now_ms - waiting[0][0] > _MAX_AGE_MS:
            self._drop_oldest()
        return json.dumps({"event_type": waiting[0][1]}) if waiting else None

    def payload_sent(self) -> None:
        del self._waiting[0]
        self.quiet_until_ms = 0
        if self._waiting:
            self.mark_changed()

    def _drop_oldest(self) -> None:
        self.log("drops a %r that could not be sent in time" % self._waiting.pop(0)[1])
