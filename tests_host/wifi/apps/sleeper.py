"""Wakes every 90 s to publish, and prints the time that it woke with."""

import perdure
from perdure.device import deep_sleep, timestamp_ms

system = perdure.boot()
print("woke at", timestamp_ms(system))
system.mqtt.publish("wakes", "awake")
deep_sleep(system, 90_000)
