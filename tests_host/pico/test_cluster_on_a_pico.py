"""The farm example on real firmware, serving a laptop over its UART."""

import os

import pytest
from emulated_pico import EmulatedPico
from pico_uart import serial_line

from dev.loopback import FARM, write_app
from perdure import Actor, ActorSystem
from perdure.device.network import join_cluster
from perdure.device.settings import Settings
from perdure.toolbox import Toolbox
from perdure_tools.cluster.client import Client, client_settings
from perdure_tools.errors import CommandError
from support.fleets import KEY

# Room for an app's own calls beneath the library's deepest: four Python frames.
LEAST_HEADROOM_BYTES = 1024
PATIENCE_S = 600
# Loading .mpy files makes the test three times as long.
FIRMWARE = ["frozen_for_a_member", *["stock"] * bool(os.environ.get("PERDURE_SOAK"))]


def client_at(pico, port, app):
    """A client timed by the chip's clock, as a busy emulator misses real timeouts."""
    toolbox = Toolbox(lambda: int(1000 * pico.seconds_since_power_on()))
    system, settings = ActorSystem(toolbox), Settings()
    settings.cluster = client_settings(app, None, [], port.port)
    settings.cluster.key = KEY
    join_cluster(system, settings)
    return Client(system, timeout_s=30)


@pytest.mark.parametrize("firmware", FIRMWARE)
def test_a_pico_serves_virtual_actors_and_a_topic_within_its_stack(
    firmware, request, image_of, tmp_path, report
):
    class Siren(Actor):
        def receive(self, alarm):
            alarms.append(alarm)

    cluster, alarms = {"name": "farm", "uart": 1, "tx": 4, "rx": 5}, []
    app = write_app(tmp_path / "farm", FARM, "north", KEY, cluster)
    image = image_of(app, request.getfixturevalue(firmware))
    with EmulatedPico(image) as pico, serial_line(pico) as port:
        client = client_at(pico, port, app)
        client.run_until(
            lambda: client.cluster.members() or "Traceback" in pico.printed, PATIENCE_S
        )
        assert client.cluster.members() == ["north"]
        assert client.request("tally", "barley", [{"a": [1]}]) == {
            "count": 1,
            "on": "north",
        }
        client.wait(client.cluster.subscribe("alarms", client.system.spawn(Siren)))
        assert client.request("meter", "north", 250) == 250
        assert client.run_until(lambda: alarms, PATIENCE_S)
        assert alarms == [{"leak": "north", "litres": 250}]
        with pytest.raises(CommandError, match="its home 'south' is away"):
            client.request("meter", "south", "read")
        status = client.wait(client.cluster.status("north", 30_000))
        assert status["activations"] == 3 and status["journal_used"] > 0
        headroom = pico.stack_headroom()
        client.system.shutdown()
    report(
        f"A cluster member on {firmware} firmware leaves {headroom} bytes of stack "
        f"and {status['free_heap']} of heap"
    )
    assert "Traceback" not in pico.printed
    assert headroom >= LEAST_HEADROOM_BYTES
