"""Logs a reading every 15 minutes, and uploads the backlog every two hours."""

import perdure
from machine import ADC
from perdure.device import DutyCycle

with DutyCycle(15 * 60_000, radio_every=8) as cycle:
    reading = {"moisture": ADC(26).read_u16()}
    print("entry", perdure.open_store().log("soil").append(reading), reading)
    if cycle.has_radio:
        from perdure.persistence import Outbox

        system = perdure.boot()
        topic = system.mqtt.topic_prefix + "/soil"
        system.spawn(lambda: Outbox("soil", system.mqtt.json_destination(topic)))
