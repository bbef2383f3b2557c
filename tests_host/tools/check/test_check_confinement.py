"""Whatever an app does, its check ends, and touches nothing outside its copy."""

import json
import socket
import sys

import pytest
from checked_apps import METER, check, edited, meter_journal, said, with_more

BOOT = "system = perdure.boot(journal_kib=64)\n"
UNREACHED = "could not be checked: the new code did not get to 'meter'"


def before_boot(code):
    return edited(METER, BOOT, code + "\n" + BOOT)


@pytest.mark.parametrize(
    "code, what",
    [
        (
            "import missing",
            "main.py fails: ModuleNotFoundError: No module named 'missing'",
        ),
        (
            "import time\nwhile True: time.sleep(1)",
            "main.py still waits before it calls boot()",
        ),
        ("while True: print('x' * 999)", "the app hangs"),
        (
            "import os; os._exit(3)",
            "the app does not run to its end: its process ended with status 3",
        ),
        *[("bytearray(1 << 31)", "main.py fails: MemoryError")]
        * (sys.platform == "linux"),
    ],
)
def test_what_stops_the_app_before_its_journal_is_left_to_the_boards_trial(code, what):
    findings = check(before_boot(code), METER, meter_journal(3))
    assert said(findings) == {"notes": ["could not be checked: " + what, UNREACHED]}
    assert findings.is_incomplete


def test_a_handler_that_keeps_the_others_from_starting_is_no_difference():
    more = """
    import time
    class Stuck(perdure.Actor):
        def receive(self, message):
            while True: time.sleep(1)
    system.spawn(Stuck).tell(1)
    """
    assert said(check(with_more(METER, more), METER, meter_journal(3))) == {
        "notes": [
            "could not be checked: main.py still waits in an actor's handler",
            UNREACHED,
        ]
    }


def test_an_error_after_boot_that_a_blank_journal_has_too_is_a_note():
    findings = check(with_more(METER, "1 / 0"), METER, meter_journal(3))
    assert findings.notes == [
        "could not be checked: main.py fails: ZeroDivisionError: division by zero\n"
        "main.py, line 24: 1 / 0"
    ]
    assert (findings.failures, findings.is_incomplete) == ([], True)


def test_board_modules_and_whatever_the_old_code_imports_have_stand_ins():
    old = before_boot("import frozen_driver")
    code = """
import framebuf, gc, machine, network, rp2, uasyncio, utime, frozen_driver
from machine import I2C, Pin
from micropython import const

class Display(framebuf.FrameBuffer):
    def __init__(self):
        super().__init__(bytearray(const(8)), 8, 8, framebuf.MONO_VLSB)
        self.fill(0)

@rp2.asm_pio(set_init=rp2.PIO.OUT_LOW)
def blink():
    wrap_target()

Display().text("hello", 0, 0)
high, low = I2C(0, sda=Pin(0, Pin.IN | Pin.PULL_UP)).readfrom_mem(0x76, 0xD0, 2)
while not network.WLAN(network.STA_IF).isconnected():
    pass
began = utime.ticks_ms()
while utime.ticks_diff(utime.ticks_ms(), began) < 100:
    gc.mem_free()
uasyncio.run(uasyncio.sleep_ms(60_000))
perdure.open_store().log("air").append({"ppm": frozen_driver.Sensor().ppm})
"""
    findings = check(before_boot(code), old, meter_journal(3))
    assert said(findings) == {}
    assert findings.summary == "1 actor replays as before (3 events)"


def test_a_driver_that_refuses_its_stand_in_under_both_versions_blocks_nothing():
    code = """
import machine
class Sensor:
    def __init__(self):
        self.bus = machine.I2C(0)
        if self.bus.readfrom(0x76, 1) != b"\\x60":
            raise OSError("no sensor")
Sensor()
"""
    findings = check("\n" + before_boot(code), before_boot(code), meter_journal(3))
    assert said(findings) == {
        "notes": [
            "could not be checked: main.py fails, as with the old code: OSError: no sensor",
            "could not be checked: the journal has 'meter', which the app did not read "
            "at its start",
        ]
    }
    assert not findings.is_incomplete


def test_nothing_reaches_a_server_on_loopback_or_a_file_outside_the_copy(tmp_path):
    outside = tmp_path / "outside.txt"
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        code = f"""
import _socket, io, socket, subprocess, sys
with open("/calibration.txt", "w") as file:
    file.write("mine")
refused = [open("calibration.txt").read()]
for attempt in (
    lambda: socket.socket().connect({address}),
    lambda: _socket.socket().connect({address}),
    lambda: io.FileIO({str(outside)!r}, "w"),
    lambda: subprocess.run([sys.executable, "-V"]),
):
    try:
        attempt()
    except OSError as error:
        refused.append(error.strerror)
system.mqtt.publish("a", "b")
system.run_for(5000)
raise ValueError("; ".join(refused))
"""
        settings = json.dumps({"mqtt": {"broker": "mqtt://%s:%d" % address}}).encode()
        findings = check(with_more(METER, code), None, meter_journal(3), settings)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert said(findings)["notes"][0] == (
        "could not be checked: main.py fails: ValueError: mine; a check has no network; "
        "a check has no network; a check writes only in its copy; a check starts no programs"
    )
    assert not outside.exists()


def test_an_old_file_whose_name_leads_elsewhere_is_not_written(tmp_path):
    old = {"main.py": METER.encode(), str(tmp_path / "outside.py"): b""}
    assert said(check("\n" + METER, old, meter_journal(3))) == {}
    assert list(tmp_path.iterdir()) == []


def test_secrets_are_masked_and_control_characters_escaped(capsys):
    raising = (
        "raise ValueError(perdure.device.current_settings().secrets['pin'] + '\\x1b')"
    )
    new = {
        "main.py": edited(METER, "self.litres += event.litres", raising).encode(),
        "perdure.json": b'{"of_a_later_release": {}}',
        "perdure.secrets.json": b'{"app": {"pin": "open sesame"}}',
    }
    check(new, METER, meter_journal(3)).show()
    assert capsys.readouterr().out.splitlines() == [
        "north: 1 failure",
        "  fails: the actor 'meter' could not recover at event 1: ValueError: ***\\x1b",
        "    main.py, line 20: " + raising,
    ]
