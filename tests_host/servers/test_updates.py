"""`perdure deploy --to` on one board: the update, its trial and its rollback."""

import json
import re
import shutil
import time

import pytest

from dev.managed_site import APP, PASSWORD
from dev.servers import Mosquitto, NatsServer
from perdure.management.protocol import STAGING
from perdure_tools.management.fleet import Fleet
from perdure_tools.toolchain.interpreters import CPYTHON
from support.deploy_samples import all_files_on
from support.journal_samples import perdure
from support.managed import (
    ACTOR,
    BOOT,
    RUN,
    SLEEPER,
    app_files,
    assert_runs_on,
    command,
    deploy,
    meanwhile,
    running,
)


def test_an_update_in_160_kib_sends_what_changed_and_keeps_every_event(
    new_site, kind, capsys
):
    site = new_site(
        APP | {"old.py": "", "boot.py": "print('old boot')"}, kind, wifi=None
    )
    board = running(site, heap_kib=160)
    (site.app / "old.py").unlink()
    site.write({"deep/er/new.py": "", "boot.py": "print('new boot')"})
    site.edit("version 1", "version 2")
    outcome = deploy(capsys, site)
    assert (outcome.status, outcome.err) == (0, ""), outcome
    assert "north: 1 value replays as before" in outcome.out
    assert "sent boot.py, deep/er/new.mpy, main.py" in outcome.out or (
        "sent boot.py, main.py, deep/er/new.mpy" in outcome.out
    )
    assert "removed old.mpy" in outcome.out
    board.wait_for("new boot")
    board.wait_for("version 2 has 3 litres")
    assert_runs_on(board)

    # It has just what a deploy over USB gives.
    assert not any(name.startswith(STAGING) for name in all_files_on(board))
    updated = app_files(board)
    board.deploy(site.app, node_name="north")
    assert app_files(board) == updated
    assert "1 had it already" in deploy(capsys, site).out


def test_a_board_that_cpython_stands_in_for_is_updated_too(site, capsys):
    board = running(site, interpreter=CPYTHON)
    site.edit(BOOT, "1 / 0")
    assert "ZeroDivisionError" in deploy(capsys, site).err
    site.edit("1 / 0", BOOT)
    site.edit("version 1", "version 2")
    assert deploy(capsys, site).status == 0
    board.wait_for("version 2 has 3 litres")


@pytest.mark.parametrize(
    "name, old, new, told",
    [
        (
            "main.py",
            BOOT,
            f"raise OSError({PASSWORD!r})\n{BOOT}",
            'last):\nperdure:     File "main.py", line 6, in <module>\nperdure:   OSError: ***\n',
        ),
        ("units.py", "NAME", "exec('if')\nNAME", "SyntaxError: invalid syntax"),
        ("boot.py", "pass", "1 / 0", 'File "boot.py", line 1, in <module>'),
        ("main.py", BOOT, f"while True:\n    pass\n{BOOT}", "it hung, or was reset"),
        ("main.py", RUN, f"while True:\n    pass\n{RUN}", "it hung, or was reset"),
        ("main.py", RUN, f"if not litres.value:\n    {RUN}", "main.py ended"),
        ("main.py", '.counter("litres")', ".counter(7)", 'File "perdure/store/'),
        ("perdure.json", "workshop", "wrokshop", "it did not reach the server in time"),
    ],
    ids=[
        "above boot",
        "syntax",
        "boot.py",
        "hang",
        "hang after boot",
        "end",
        "in the library",
        "wrong network",
    ],
)
def test_a_broken_version_goes_back_and_the_command_says_why(
    new_site, capsys, name, old, new, told
):
    if name == "perdure.json":
        board = running(site := new_site())
    else:
        site = new_site(APP | {"boot.py": "pass"}, wifi=None)
        board = running(site, heap_kib=160)
    before = app_files(board)
    site.edit(old, new, name)
    site.write({"added/module.py": ""})
    outcome = deploy(capsys, site, "--trial", 10, "--no-check")
    assert outcome.status == 1
    assert "north: it went back to the old version" in outcome.err
    assert told in outcome.err, outcome.err
    assert app_files(board) == before
    board.pulse(15)
    board.wait_for("stored 4")
    assert "Went back" in command(capsys, site, "doctor", "--to", "north").out


def test_a_syntax_error_is_refused_before_anything_is_sent(site, capsys):
    board = running(site)
    site.edit(RUN, "if")
    outcome = deploy(capsys, site)
    assert outcome.status == 1 and "main.py, line 10: invalid syntax" in outcome.err
    assert_runs_on(board)


def test_an_actor_that_cannot_recover_is_caught_by_the_check_and_else_by_the_trial(
    new_site, capsys
):
    site = new_site({"main.py": ACTOR})
    board = site.plug_in("north")
    board.wait_for("version 1 has 3")
    site.edit("self.litres += event", "self.litres += event['litres']")
    checked = command(capsys, site, "check", "--to", "north")
    assert checked.status == 1 and "fails: the actor 'meter'" in checked.out
    outcome = deploy(capsys, site)
    assert outcome.status == 1 and "so nothing was sent" in outcome.err
    assert len(board.boots) == 1

    outcome = deploy(capsys, site, "--no-check")
    assert outcome.status == 1 and "went back" in outcome.err
    assert 'File "main.py", line 10, in receive_recover' in outcome.err
    board.wait_for("version 1 has 6")


def test_another_state_stops_the_update_until_it_is_accepted(new_site, capsys):
    site = new_site({"meter.py": ACTOR, "main.py": "import meter"})
    board = site.plug_in("north")
    board.wait_for("version 1 has 3")
    site.edit("+= event", "+= 10 * event", "meter.py")
    outcome = deploy(capsys, site)
    assert outcome.status == 1 and "litres as 30, and the old code as 3" in outcome.err
    assert deploy(capsys, site, "--accept-changes").status == 0
    board.wait_for("version 1 has 60")


def test_an_error_in_a_handler_fails_the_trial_unless_errors_are_ignored(
    new_site, capsys
):
    site = new_site({"main.py": ACTOR})
    site.plug_in("north").wait_for("version 1 has 3")
    site.edit("if litres is None:", "if litres is None and 1 / 0:")
    assert "ZeroDivisionError" in deploy(capsys, site, "--no-check").err
    assert deploy(capsys, site, "--no-check", "--ignore-errors").status == 0


def test_a_transfer_goes_on_from_where_the_power_was_cut(site, capsys, monkeypatch):
    board = running(site)
    site.write({"table.txt": "".join(f"{n}\n" for n in range(20_000))})
    size, send = (site.app / "table.txt").stat().st_size, Fleet.send

    def cut_once(fleet, *message):
        send(fleet, *message)
        if fleet.bytes_sent > 0.8 * size and len(board.boots) == 1:
            board.cut_power()
            board.power_on()

    monkeypatch.setattr(Fleet, "send", cut_once)
    outcome = deploy(capsys, site)
    assert outcome.status == 0 and "the link is lost" in outcome.out
    assert float(re.search(r"([\d.]+) KiB sent", outcome.out)[1]) * 1024 < 1.4 * size
    assert app_files(board)["table.txt"] == (site.app / "table.txt").read_bytes()


def test_safe_mode_is_reachable_and_takes_a_fix(new_site, kind, capsys):
    crash = f"if litres.value:\n    raise ValueError('no')\n{RUN}"
    site = new_site({**APP, "main.py": APP["main.py"].replace(RUN, crash)}, kind)
    # An app that does not come to run has a minute before the watchdog resets it.
    site.edit(
        "if litres.value:\n",
        "if litres.value:\n    __import__('machine').WDT(timeout=200)\n",
    )
    board = running(site)
    board.cut_power()
    board.power_on()
    board.wait_for("safe mode, online")
    doctor = command(capsys, site, "doctor", "--to", "north")
    assert doctor.status == 1 and "State          safe mode" in doctor.out
    assert "safe mode, after 3 failed boots" in doctor.out
    assert "litres (counter): 3" in doctor.out
    logs = command(capsys, site, "logs", "--to", "north", "--no-follow")
    assert "is in safe mode; `perdure inspect` shows its crashes" in logs.out
    site.write(APP)
    assert deploy(capsys, site).status == 0
    board.wait_for("Wi-Fi is up")
    board.pulse(15)
    board.wait_for("stored 4")


def test_new_code_that_the_check_cannot_get_through_is_not_sent(new_site, capsys):
    site = new_site({"main.py": ACTOR})
    board = site.plug_in("north")
    board.wait_for("version 1 has 3")
    # A pin reads 1 in a check, and 0 on this board.
    driver = "if __import__('machine').Pin(7).value(): raise OSError('no sensor')"
    site.edit(BOOT, f"{driver}\n{BOOT}")
    site.edit("+= event", "+= 10 * event")
    outcome = deploy(capsys, site)
    assert outcome.status == 1 and "could not be finished" in outcome.err
    assert "no sensor" in outcome.err and len(board.boots) == 1
    outcome = deploy(capsys, site, "--accept-changes")
    assert outcome.status == 0 and "the app stopped early" in outcome.out
    board.wait_for("version 1 has 60")


def put_to_sleep(board):
    """With its next wake minutes away."""
    is_near = board.time_ms() % 3_600_000 > 3_400_000
    board.advance(210_000 if is_near else 5000)


def wake_in(board, seconds):
    time.sleep(seconds)
    board.advance(3_600_000 - board.time_ms() % 3_600_000 + 100)


def test_a_sleeping_board_takes_its_update_at_its_next_wake(new_site, kind, capsys):
    site = new_site({"main.py": SLEEPER}, kind)
    board = site.plug_in("north", rtc=True)
    board.wait_for("wakes 1")
    put_to_sleep(board)

    # More than a wake of 4 s has time for, which the update has to prolong.
    site.edit("version 1", "version 2")
    site.edit("    print(", "    1 / 0\n    print(")
    with meanwhile(lambda: wake_in(board, 4)):
        outcome = deploy(capsys, site, "--wait", 30, "--no-check")
    assert "went back" in outcome.err and "ZeroDivisionError" in outcome.err, outcome
    site.edit("    1 / 0\n", "")
    time.sleep(6)
    assert "asleep, or away" in deploy(capsys, site, "--wait", 1).err
    with meanwhile(lambda: wake_in(board, 2)):
        assert deploy(capsys, site, "--wait", 30).status == 0
    board.wait_for("version 2 wakes")


@pytest.mark.parametrize(
    "above", ["    system = ", "    print("], ids=["above", "below"]
)
def test_a_sleeper_whose_wakes_fail_says_so(new_site, capsys, above):
    site = new_site({"main.py": SLEEPER})
    site.edit(above, f"    1 / __import__('machine').Pin(7).value()\n{above}")
    board = site.plug_in("north", rtc=True)
    board.wait_for("Wi-Fi is up")

    def at_next_wake(*arguments):
        put_to_sleep(board)
        with meanwhile(lambda: wake_in(board, 3)):
            return command(capsys, site, *arguments, "--to", "north", "--wait", 40)

    assert "ZeroDivisionError" in at_next_wake("logs", "--no-follow").out
    doctor = at_next_wake("doctor")
    assert doctor.status == 1 and "State          failing" in doctor.out
    board.set_pin(7, 1)
    assert at_next_wake("doctor").status == 0


@pytest.mark.parametrize("fault", ["1 / 0", "while True: time.sleep(1)"])
def test_a_sleeper_whose_sensor_fails_before_boot_takes_a_fix(new_site, capsys, fault):
    site = new_site({"main.py": "import time\n" + SLEEPER})
    broken = f"    if perdure.open_store().counter('wakes').value:\n        {fault}\n"
    site.edit("    system = ", broken + "    system = ")
    board = site.plug_in("north", rtc=True)
    board.wait_for("wakes 1")
    put_to_sleep(board)
    site.edit(broken, "")
    site.edit("version 1", "version 2")

    with meanwhile(lambda: wake_in(board, 3)):
        outcome = deploy(capsys, site, "--wait", 40)
    assert outcome.status == 0, outcome
    board.wait_for("ended a wake")
    board.wait_for("version 2 wakes 2")


def test_a_new_key_reaches_a_board_by_the_old_one(site, capsys):
    running(site)
    (old,) = site.app.glob("perdure-key-*.pem")
    assert perdure(capsys, "keygen", site.app, "--replace").status == 0
    assert deploy(capsys, site).status == 0
    old.unlink()
    assert command(capsys, site, "doctor", "--to", "north").status == 0


def test_a_board_moves_to_another_broker(site, capsys, tmp_path):
    board = running(site)
    with Mosquitto(tmp_path / "another") as another:
        site.set(mqtt={"broker": another.url})
        assert "give that with --via" in deploy(capsys, site, "--wait", 1).err
        outcome = deploy(capsys, site, "--via", site.server.url)
        assert outcome.status == 0, outcome
        assert command(capsys, site, "doctor", "--to", "north").status == 0
    assert another.url in json.loads(app_files(board)["perdure.json"])["mqtt"]["broker"]


@pytest.mark.parametrize("tls_options", [None, "", "handshake_first: true"])
def test_the_apps_credentials_and_authority_are_used(
    new_site, capsys, certificates, tls_options
):
    options = {"user": "meters", "password": "a password", "tls": certificates}
    is_nats = tls_options is not None
    if is_nats:
        options["tls_options"] = tls_options
    site = new_site(APP, NatsServer if is_nats else Mosquitto, options)
    section, url = "nats" if is_nats else "mqtt", site.server.url
    shutil.copy(certificates.ca, site.app / "ca.pem")
    own = {"servers": [url]} if is_nats else {"broker": url}
    site.set(**{section: own | {"user": "meters", "ca_file": "ca.pem"}})
    site.write(
        {"perdure.secrets.json": json.dumps({section: {"password": "a password"}})}
    )
    running(site, heap_kib=300)
    assert command(capsys, site, "doctor", "--to", "north").status == 0
    site.edit("a password", "another", "perdure.secrets.json")
    outcome = deploy(capsys, site)
    assert outcome.status == 1 and f"at {url}: " in outcome.err
    assert re.search("user and password|Authorization", outcome.err), outcome.err


def test_usb_takes_over_from_an_update_that_is_on_trial(site, capsys):
    board = running(site)
    site.set(wifi={"ssid": "elsewhere"})
    site.edit("version 1", "version 2")

    def deploy_over_usb():
        board.wait_for("version 2")
        site.edit("version 2", "version 3")
        board.deploy(site.app, node_name="north", wifi={"ssid": "workshop"})

    with meanwhile(deploy_over_usb):
        assert deploy(capsys, site, "--no-check").status == 1
    board.wait_for("version 3 has 3 litres")
    assert "boot.py" not in all_files_on(board)
