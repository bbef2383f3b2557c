"""Home Assistant without its front end, in the working folder. It runs on its own Python.

The arguments are three ports of 127.0.0.1: for requests, of the broker, and for HTTP.
`hass` itself would listen on every interface, and load integrations that use the internet.
"""

import asyncio
import json
import logging
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from homeassistant.components import network, recorder
from homeassistant.components.recorder import statistics, tasks
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.helpers import device_registry, entity_registry, issue_registry
from homeassistant.helpers import recorder as recorder_helper
from homeassistant.setup import async_setup_component
from homeassistant.util import dt

from homeassistant import bootstrap, config_entries, core, loader

HOST = "127.0.0.1"


def note(name: str, *fields: object) -> None:
    with open(f"{name}.jsonl", "a") as file:
        file.write(json.dumps(fields) + "\n")


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note("warnings", record.name, self.format(record))


class Requests:
    def __init__(self, hass: core.HomeAssistant) -> None:
        self._hass = hass

    async def serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        what, arguments = json.loads(await reader.readline())
        try:
            answer = {"result": await getattr(self, what)(**arguments)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        writer.write(json.dumps(answer, default=str).encode() + b"\n")
        await writer.drain()
        writer.close()

    async def states(self) -> dict[str, Any]:
        states = self._hass.states.async_all()
        return {s.entity_id: {**s.attributes, "state": s.state} for s in states}

    async def registry(self) -> dict[str, Any]:
        devices = device_registry.async_get(self._hass)
        return {
            entry.entity_id: {
                "unique_id": entry.unique_id,
                "name": entry.original_name,
                "category": entry.entity_category,
                "device": devices.async_get(entry.device_id).name,
            }
            for entry in entity_registry.async_get(self._hass).entities.values()
        }

    async def repairs(self) -> list[Any]:
        return list(issue_registry.async_get(self._hass).issues)

    async def call(self, service: str, entity_id: str, data: dict[str, Any]) -> None:
        domain, data = entity_id.split(".")[0], {"entity_id": entity_id, **data}
        await self._hass.services.async_call(domain, service, data, blocking=True)

    async def consumption(self, entity_id: str) -> float:
        """The sum in its statistics. This closes their current five minutes early."""
        instance, now = recorder.get_instance(self._hass), dt.utcnow()
        start = now.replace(minute=now.minute - now.minute % 5, second=0, microsecond=0)
        await instance.async_block_till_done()
        instance.queue_task(tasks.CompileMissingStatisticsTask())
        instance.queue_task(tasks.StatisticsTask(start, False))
        done = tasks.SynchronizeTask(self._hass.loop.create_future())
        instance.queue_task(done)
        await done.future
        read = statistics.get_last_short_term_statistics
        last = await instance.async_add_executor_job(
            read, self._hass, 1, entity_id, False, {"sum"}
        )
        return float(last[entity_id][0]["sum"])

    async def device_classes(self) -> dict[str, Any]:
        """By component: each class, with its units and its state classes."""
        from homeassistant.components import binary_sensor, button, event, switch, valve
        from homeassistant.components.number import const as number
        from homeassistant.components.sensor import const as sensor

        def quantities(classes: Any, units: Any, states: Any) -> dict[str, Any]:
            return {
                c: [list(units.get(c, ())), list(states.get(c, ()))] for c in classes
            }

        return {
            "sensor": quantities(
                sensor.SensorDeviceClass,
                sensor.DEVICE_CLASS_UNITS,
                sensor.DEVICE_CLASS_STATE_CLASSES,
            ),
            "number": quantities(
                number.NumberDeviceClass, number.DEVICE_CLASS_UNITS, {}
            ),
            "binary_sensor": quantities(binary_sensor.BinarySensorDeviceClass, {}, {}),
            "switch": quantities(switch.SwitchDeviceClass, {}, {}),
            "valve": quantities(valve.ValveDeviceClass, {}, {}),
            "button": quantities(button.ButtonDeviceClass, {}, {}),
            "event": quantities(event.EventDeviceClass, {}, {}),
        }


async def set_up(broker_port: int, http_port: int) -> core.HomeAssistant:
    # It would find its own address by connecting a socket to a public one.
    network.util.async_get_source_ip = lambda target: HOST
    Path("configuration.yaml").touch()
    hass = core.HomeAssistant(os.getcwd())
    hass.config.skip_pip = True
    loader.async_setup(hass)
    config = {
        "http": {"server_host": [HOST], "server_port": http_port},
        "recorder": {"commit_interval": 1},
    }
    hass.config_entries = config_entries.ConfigEntries(hass, config)
    await loader.async_get_custom_components(hass)
    await bootstrap.async_load_base_functionality(hass)
    recorder_helper.async_initialize_recorder(hass)
    await async_process_ha_core_config(
        hass, {"unit_system": "metric", "time_zone": "UTC"}
    )

    def changed(event: Any) -> None:
        new = event.data["new_state"]
        note("states", event.data["entity_id"], new and new.state)

    hass.bus.async_listen("state_changed", core.callback(changed))
    for component in "homeassistant", "http", "recorder", "sensor", "mqtt":
        if not await async_setup_component(hass, component, config):
            sys.exit(f"{component} could not be set up")
    await hass.async_start()
    if not hass.config_entries.async_entries("mqtt"):
        flow = hass.config_entries.flow
        step = await flow.async_init("mqtt", context={"source": "user"})
        without_tls = {"set_client_cert": False, "set_ca_cert": "off"}
        answers = {"broker": HOST, "port": broker_port, "other_settings": without_tls}
        step = await flow.async_configure(step["flow_id"], answers)
        if step["type"] != "create_entry":
            sys.exit(f"the broker was not accepted: {step}")
    return hass


async def main(request_port: int, broker_port: int, http_port: int) -> None:
    for name in "states", "warnings":
        Path(f"{name}.jsonl").touch()
    logging.basicConfig(level=logging.WARNING)
    logging.getLogger().addHandler(Warnings())
    stopped = asyncio.Event()
    hass = await set_up(broker_port, http_port)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    async with await asyncio.start_server(Requests(hass).serve, HOST, request_port):
        print("Home Assistant is ready", flush=True)
        await stopped.wait()
    await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
