"""`Device`, on which an app declares its entities."""

import gc

from perdure._lazy import unload
from perdure.actor.system import ActorSystem
from perdure.homeassistant.control_kinds import Number, Select, Switch, Text, Valve
from perdure.homeassistant.controls import Button
from perdure.homeassistant.entity import checked_name
from perdure.homeassistant.events import Event
from perdure.homeassistant.sensors import BinarySensor, Sensor
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence, TypeVar

    from perdure.homeassistant.bridge import Bridge
    from perdure.homeassistant.controls import Control, Target
    from perdure.homeassistant.entity import Entity
    from perdure.store.durable_dict import DurableDict
    from perdure.store.value import Value

    E = TypeVar("E", bound=Entity)

_gc: "Any" = gc
_MAX_ENTITIES = 64
_LITTLE_HEAP_BYTES = 96 * 1024
_GARBAGE_BYTES = 8 * 1024


class Device:
    """The board, as Home Assistant shows it. Without a broker its entities still work.

    Every entity also takes `device_class`, `icon`, `category` and `extra`. Every control
    takes `default`, `safe`, `on_change`, `check`, `key` and `queued`.
    """

    _bridge: "Bridge | None" = None

    def __init__(
        self,
        system: ActorSystem,
        name: "str | None" = None,
        *,
        diagnostics: bool = True,
        discovery_prefix: str = "homeassistant",
    ) -> None:
        if not isinstance(system, ActorSystem):
            raise TypeError("a Device takes the system first, not %r" % (system,))
        if name is not None:
            checked_name(name)
        # `boot()` chose when to collect before the entities took their heap. Scattered
        # among garbage, they and their states would leave no gap for a 512-byte record.
        if MICROPYTHON and _gc.threshold() < 0 and _gc.mem_free() < _LITTLE_HEAP_BYTES:
            _gc.threshold(_GARBAGE_BYTES)
        self._system = system
        self._entities: "list[Entity]" = []
        extension_id: Any = self
        if system.register_extension(extension_id) is not self:
            raise RuntimeError("a system has one Device, and this one has it already")
        system.store.listeners.append(self._stored)
        system.on_shutdown(self._make_safe)
        if system.mqtt:
            from perdure.homeassistant.bridge import Bridge

            self._bridge = Bridge(system, name, discovery_prefix)
            if diagnostics:
                from perdure.homeassistant.diagnostics import add_diagnostics

                add_diagnostics(system, self._bridge)
        else:
            system.toolbox.log('perdure.json has no "mqtt", so no device is published')

    def create_extension(self, system: ActorSystem) -> "Device":
        return self

    def sensor(
        self,
        name: str,
        source: "Any" = None,
        *,
        key: "str | int | None" = None,
        every_ms: int = 60_000,
        unit: "str | None" = None,
        state_class: "str | None" = None,
        **options: "Any",
    ) -> Sensor:
        """Shows a counter, a dict's key, a log's last entry, a function or what is set."""
        config = {"unit_of_meas": unit, "stat_cla": state_class}
        return self._add(
            Sensor(self._system, name, config, source, key, every_ms, **options)
        )

    def binary_sensor(
        self,
        name: str,
        source: "Any" = None,
        *,
        key: "str | int | None" = None,
        every_ms: int = 1000,
        **options: "Any",
    ) -> Sensor:
        return self._add(
            BinarySensor(self._system, name, {}, source, key, every_ms, **options)
        )

    def switch(
        self, name: str, source: "DurableDict | None" = None, **options: "Any"
    ) -> "Control":
        return self._add(Switch(self._system, name, {}, source, False, **options))

    def valve(
        self, name: str, source: "DurableDict | None" = None, **options: "Any"
    ) -> "Control":
        """Its value is True while it is open."""
        return self._add(Valve(self._system, name, {}, source, False, **options))

    def number(
        self,
        name: str,
        source: "DurableDict | None" = None,
        *,
        min: float = 0,
        max: float = 100,
        step: float = 1,
        unit: "str | None" = None,
        **options: "Any",
    ) -> "Control":
        config = {"min": min, "max": max, "step": step, "unit_of_meas": unit}
        return self._add(Number(self._system, name, config, source, **options))

    def select(
        self,
        name: str,
        options: "Sequence[str]",
        source: "DurableDict | None" = None,
        **more: "Any",
    ) -> "Control":
        return self._add(Select(self._system, name, options, source, **more))

    def text(
        self,
        name: str,
        source: "DurableDict | None" = None,
        *,
        max: int = 255,
        **options: "Any",
    ) -> "Control":
        return self._add(Text(self._system, name, max, source, **options))

    def button(self, name: str, on_press: "Target", **options: "Any") -> Button:
        return self._add(Button(self._system, name, on_press, **options))

    def event(self, name: str, types: "Sequence[str]", **options: "Any") -> Event:
        return self._add(Event(self._system, name, types, **options))

    def _add(self, entity: "E") -> "E":
        for other in self._entities:
            if other.name == entity.name or other.id == entity.id:
                raise ValueError("%r needs another name than %r" % (entity, other))
        if len(self._entities) == _MAX_ENTITIES:
            raise ValueError("a device has %d entities at most" % _MAX_ENTITIES)
        if self._bridge:
            self._bridge.add_entity(entity)
        self._entities.append(entity)
        # A control is applied once the system runs, when all that it needs is declared.
        entity.source_changed()
        self._system.call_soon(_unload_classes, None)
        return entity

    def _stored(self, value: "Value") -> None:
        for entity in self._entities:
            if entity.source is value:
                entity.source_changed()

    def _make_safe(self) -> None:
        for entity in self._entities:
            entity.make_safe()


def _unload_classes(_: object) -> None:
    unload("perdure.homeassistant", "classes")
    # From here on, each collection holds up the actors.
    if MICROPYTHON and _gc.threshold() == _GARBAGE_BYTES:
        _gc.threshold(2 * _GARBAGE_BYTES)
