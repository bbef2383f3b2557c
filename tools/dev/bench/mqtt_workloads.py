"""What the MQTT bridge holds of a heap. MicroPython runs this in a new process."""

import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_gc: "Any" = gc


def _used() -> int:
    gc.collect()
    count: int = _gc.mem_alloc()
    return count


def held(broker: str) -> "list[int]":
    """The bytes that each step adds."""
    from perdure import PENDING, Actor, ActorSystem

    __import__("perdure.persistence.forwarding")
    system = ActorSystem()
    listener = system.spawn(Actor)
    system.run_for(1)
    marks = [_used()]
    __import__("perdure._io.tcp")
    marks.append(_used())
    from perdure.mqtt import MqttClient

    marks.append(_used())
    __import__("perdure.mqtt.destination")
    marks.append(_used())
    client = MqttClient(system, broker, "north")
    client.subscribe("valve/#", listener)
    for _ in range(100):
        sent = client.publish("valve/set", "open")
        while sent.poll() is PENDING:
            system.run_for(1)
    system.run_for(100)
    marks.append(_used())
    return [after - before for before, after in zip(marks, marks[1:])]
