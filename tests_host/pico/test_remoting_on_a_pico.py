"""Remoting through a real `machine.UART`, under a real stack limit."""

from pathlib import Path

from emulated_pico import EmulatedPico
from pico_uart import serial_line

from perdure import PoisonPill, Terminated
from perdure.remote import UartTransport
from perdure.testkit import Probe
from support.remote_nodes import Laptop


def test_a_pico_answers_a_laptop_over_its_uart(stock, image_of, report):
    app = Path(__file__).with_name("apps") / "remote"
    with EmulatedPico(image_of(app, stock)) as pico:
        # The low baud rate only lengthens the laptop's timeouts, for the slow emulator.
        with serial_line(pico) as port, Laptop(UartTransport(port, 2400)) as laptop:
            pico.wait_for("ready")
            echo, probe = laptop.remote.ref("uart", "echo"), Probe(laptop.system)
            probe.watch(echo)
            port.write(b"noise" * 20)
            for value in (1, {"refs": [probe.ref]}, bytes(range(256)) * 16):
                assert laptop.ask("uart", "echo", value) == value
            echo.tell(PoisonPill)
            laptop.run_until(lambda: probe.messages)
            probe.expect(Terminated)
        free = pico.wait_for(r"stopped with (\d+) bytes")[1]
        headroom = pico.stack_headroom()
    report(f"Left by remoting over a UART: {free} bytes of heap, {headroom} of stack")
    assert headroom >= 1024 and "Traceback" not in pico.printed
