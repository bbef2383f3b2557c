"""The heap that the MQTT bridge holds on 32-bit MicroPython, connected to Mosquitto."""

import tempfile
from pathlib import Path

from dev.bench.places import on_micropython
from dev.servers import Mosquitto

_PARTS = (
    "the TCP connection's code",
    "the bridge's code",
    "that of destination()",
    "a connected client",
)


def main() -> None:
    workloads = Path(__file__).with_name("mqtt_workloads.py")
    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder)) as broker:
        sizes = on_micropython(workloads, "held", broker.url)
    for part, size in zip(_PARTS, sizes):
        print(f"{size / 1024:5.1f} KiB  {part}")


if __name__ == "__main__":
    main()
