"""Publishes every reading of the meter in order, also those stored during an outage."""

import json

from perdure.persistence import DROP_OLDEST, Outbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure import ActorSystem
    from perdure.persistence import Forwarded


def report(system: "ActorSystem", persistence_id: str, leak_litres: int) -> None:
    topic = system.mqtt.topic_prefix + "/reading"

    def to_message(event: "Forwarded") -> "tuple[str, str] | None":
        if not isinstance(event.payload, tuple):
            return None  # Stored before a broker was configured, so it has no totals.
        litres, since_pause = event.payload
        # Not retained: a reading that is repeated after a power cut is an old one.
        return topic, json.dumps({"litres": litres, "leak": since_pause >= leak_litres})

    broker = system.mqtt.destination(to_message)
    # If an outage fills the journal, counting matters more than the oldest readings.
    system.spawn(lambda: Outbox(persistence_id, broker, "mqtt", when_full=DROP_OLDEST))
