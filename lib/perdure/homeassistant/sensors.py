"""Entities that only show something: a store's value, a function's, or what is set."""

import math

from perdure.actor.messages import Control
from perdure.actor.ref import check_ms
from perdure.device.callbacks import is_plain_function
from perdure.homeassistant.entity import MAX_TEXT, UNKNOWN, Entity
from perdure.store.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.cell import Cell
    from perdure.actor.system import ActorSystem

_SHORTEST_POLL_MS = 50


class Sensor(Entity):
    component = "sensor"
    # Whether Home Assistant takes only numbers for it.
    is_numeric = False
    # "date" or "time", if it takes only those.
    moment = ""
    # What was last set.
    _value: "Any" = None
    _payload: "str | None" = None
    _function: "Any" = None
    _key: "str | int | None" = None
    _poll_at_ms = 0
    _is_failing = _is_stale = False
    # The actor that set `_value` before it had recovered.
    _recovering: "Cell | None" = None

    def __init__(
        self,
        system: "ActorSystem",
        name: str,
        config: "dict[str, Any]",
        source: "Any",
        key: "str | int | None",
        every_ms: int,
        **options: "Any",
    ) -> None:
        if isinstance(source, Value):
            self.source, self._key = source, key
            if source.kind == "dict" and key is None:
                self._key = name
        elif is_plain_function(source):
            check_ms("every_ms", every_ms, _SHORTEST_POLL_MS)
            self._function, self._every_ms = source, every_ms
        elif source is not None:
            raise TypeError(
                "%r shows a counter, dict or log of the store, or a function that is "
                "not async; not %r" % (name, source)
            )
        if key is not None and getattr(self.source, "kind", "") not in ("dict", "log"):
            raise ValueError("%r has a key, which needs a dict or a log" % (name,))
        super().__init__(system, name, config, **options)

    @property
    def value(self) -> "Any":
        source, key = self.source, self._key
        if source is None:
            return self._function() if self._function else self._value
        if source.kind == "counter":
            return source.value
        if source.kind == "dict":
            return source.get(key)
        entry = source.latest()
        return entry and (entry.value if key is None else entry.value.get(key))

    def set(self, value: "Any") -> None:
        """Show `value`, or with None "unknown". It is not stored."""
        if self.source is not None or self._function:
            raise RuntimeError("%r has a source, and cannot be set" % self)
        payload = self._formatted(value)
        self._value = value
        cell = self._system.starting_actor
        if cell and (not cell.actor or cell.actor.perdure_persistent):
            self._show_after_recovery(cell)
        else:
            self._recovering = None
            self._show(payload)

    def payload(self) -> "str | None":
        return self._payload

    def payload_sent(self) -> None:
        if self._is_stale:  # An interrupt's callback has written since the poll.
            self.mark_changed()

    def source_changed(self) -> None:
        self._is_stale = self.source is not None
        self.mark_changed()

    def poll(self, now_ms: int) -> "int | None":
        # Not in `payload`, beneath which a log would have too little of a Pico's stack.
        if self._is_stale:
            self._is_stale, self._payload = False, None
        if self.source is not None and (self._payload is None or self._is_failing):
            self._payload = self._read()
        if not self._function:
            return None
        if now_ms >= self._poll_at_ms:
            self._poll_at_ms = now_ms + self._every_ms
            self._show(self._read())
        return self._poll_at_ms

    def _show(self, payload: str) -> None:
        if payload != self._payload:
            self.mark_changed()
            self._payload = payload

    def _show_after_recovery(self, cell: "Cell") -> None:
        """A replay goes through old values. The mailbox is held until it has ended."""

        def recovered(cell: "Cell", _: object) -> None:
            if self._recovering is cell:
                self._show(self._formatted(self._value))
                self._recovering = None

        if self._recovering is not cell:
            marker = Control(recovered, None)
            marker.discard = bool  # The recovery has failed, so nothing is shown.
            cell.tell_unbounded(marker)
            self._recovering = cell

    def _read(self) -> str:
        try:
            payload = self._formatted(self.value)
        except MemoryError:
            raise
        except Exception as error:
            if not self._is_failing:
                self.log("cannot be read, and shows as unknown", error)
            self._is_failing = True
            return UNKNOWN
        self._is_failing = False
        return payload

    def _formatted(self, value: "Any") -> str:
        kind = type(value)
        if value is None or kind is float and not math.isfinite(value):
            return UNKNOWN
        if self.is_numeric and not isinstance(value, (bool, int, float)):
            raise TypeError("%r takes a number, not %r" % (self, value))
        text = str(int(value) if kind is bool else value)
        if self.moment and not _is_moment(self.moment, text):
            raise ValueError(
                "%r takes a %s, not %r. A date is like 2030-06-01. A time is ms since "
                "1970, or like 2030-06-01T06:00:00+02:00"
                % (self, self.moment, text[:40])
            )
        if len(text) > MAX_TEXT:
            raise ValueError("%r takes %d characters at most" % (self, MAX_TEXT))
        return text


class BinarySensor(Sensor):
    component = "binary_sensor"

    def _formatted(self, value: "Any") -> str:
        if isinstance(value, (str, bytes)):  # "OFF" would be true.
            raise TypeError("%r takes True or False, not %r" % (self, value))
        return UNKNOWN if value is None else "ON" if value else "OFF"


def _is_moment(moment: str, text: str) -> bool:
    shape = "".join("0" if char.isdigit() else char for char in text[:40])
    if moment == "date":
        return shape == "0000-00-00"
    has_zone = shape[-6:] in ("+00:00", "-00:00") or shape[-1:] == "Z"
    return shape == "0" * 13 or shape[:16] == "0000-00-00T00:00" and has_zone
