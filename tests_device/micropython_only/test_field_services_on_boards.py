"""Settings, Wi-Fi, deep sleep and the clock on simulated RP2 and ESP32 chips."""

import os
import sys

import perdure
from perdure import Actor
from perdure.device import (
    SettingsError,
    WifiConnected,
    WifiDisconnected,
    current_settings,
    deep_sleep,
    timestamp_ms,
    wifi_address,
)
from support.checks import raises
from support.counting_app import Counter, add
from support.simulated_machine import RunningBoard
from support.simulated_ports import FOLDER, PORTS, read_file, write_file

WIFI = {"ssid": "Café", "password": "hunter22", "country": "DE"}
ROUTER = ("Café", "hunter22")
DAY_MS = 86_400_000


def boot_and_listen():
    class Listener(Actor):
        def pre_start(self):
            for kind in WifiConnected, WifiDisconnected:
                self.system.event_stream.subscribe(self.ref, kind)

        def receive(self, event):
            heard.append(getattr(event, "address", None) or event.reason)

    heard, system = [], perdure.boot()
    system.spawn(Listener)
    return system, heard


def test_boot_reads_the_settings_at_the_root_and_keeps_only_what_they_ask_for():
    with RunningBoard("rp2") as board:
        board.format()
        text = '{"journal_kib": 68, "node_name": "Küche", "app": {"pin": 4}}'
        write_file("/perdure.json", text)
        write_file("/perdure.secrets.json", '{"app": {"token": "t0ken"}}')
        perdure.boot()
        assert len(os.listdir(FOLDER)) == 17
        settings = current_settings()
        assert (settings.node_name, settings.app) == ("Küche", {"pin": 4})
        assert settings.secrets["token"] == "t0ken"
        assert "perdure.device.schema" not in sys.modules
        assert board.machine.due_ms is None and not board.radio.active()


def test_a_mistake_in_the_settings_is_reported_before_anything_is_written():
    with RunningBoard("esp32") as board:
        write_file("/perdure.json", '{\n"watchdog": 8000}')
        board.chip.reset_counters()
        with raises(SettingsError, '/perdure.json: unknown key "watchdog"'):
            perdure.boot()
        assert board.writes() == 0


def test_no_secret_reaches_the_console_or_the_crash_log():
    class Careless(Actor):
        def receive(self, message):
            settings = current_settings()
            token = settings.secrets["mqtt"]["token"]
            raise ValueError(settings.wifi.password, token, token.encode())

    with RunningBoard("rp2", wifi=WIFI) as board:
        write_file("/perdure.secrets.json", '{"app": {"mqtt": {"token": "t0kén\\\\"}}}')
        system = perdure.boot()
        system.spawn(Careless, "careless").tell("go")
        system.run_for(10)
        for text in (
            "".join(board.printed),
            read_file("/perdure-crashes.jsonl").decode(),
        ):
            assert "ValueError: ('***', '***', b'***')" in text
            assert "hunter" not in text and "t0k" not in text


def test_wifi_joins_and_joins_again_while_actors_go_on():
    for port in PORTS:
        with RunningBoard(port, wifi=WIFI, node_name="north-2") as board:
            radio = board.radio
            radio.router = ROUTER
            system, heard = boot_and_listen()
            assert add(system, 1) == 1 and board.uptime_ms < 100
            assert wifi_address(system) is None
            system.run_for(3500)
            assert heard == [wifi_address(system)] == ["192.0.2.7"]
            assert (radio.name, radio.code_in_use) == ("north-2", "DE")
            radio.router = None
            system.run_for(600_000)
            assert wifi_address(system) is None
            radio.router = ROUTER
            system.run_for(105_000)
            assert heard[1:] == ["link lost", "network not found", "192.0.2.7"]
            starts = radio.attempts_ms[1:]
            rests = [
                after - before - 20_000 for before, after in zip(starts, starts[1:])
            ]
            for rest_ms, least_s in zip(rests, (2, 4, 8, 16, 32, 64, 64, 64)):
                assert least_s * 1000 <= rest_ms <= least_s * 1250
            assert len(rests) >= 8
            radio.disconnect()  # After a success, the first retry is quick again.
            system.run_for(6000)
            assert heard[4:] == ["link lost", "192.0.2.7"]


def test_a_wrong_password_and_a_failing_radio_are_reported_and_retried():
    for port in PORTS:
        with RunningBoard(port, wifi=WIFI, node_name="Küche") as board:
            board.radio.router, board.radio.broken = ("Café", "another"), True
            system, heard = boot_and_listen()
            system.run_for(2000)
            board.radio.broken = False
            system.run_for(60_000)
            board.radio.router = ROUTER
            system.run_for(60_000)
            assert heard == ["radio error", "wrong password", "192.0.2.7"]
            assert board.radio.name == "default" and board.crashes() == []


def test_after_a_soft_reset_the_radio_leaves_its_old_network():
    with RunningBoard("esp32", wifi=WIFI) as board:
        board.radio.router = ROUTER
        board.radio.active(True)
        board.radio.connect("old", "")
        board.restart("soft")
        system, heard = boot_and_listen()
        system.run_for(3500)
        assert heard == ["192.0.2.7"]


def test_the_radio_stays_on_until_a_shutdown_has_closed_the_connections():
    joined = []
    for port in PORTS:
        with RunningBoard(port, wifi=WIFI) as board:
            board.radio.router = ROUTER
            system = perdure.boot()
            system.on_shutdown(lambda: joined.append(board.radio.isconnected()))
            system.run_for(3500)
            system.shutdown()
            assert joined.pop() and not board.radio.active()


def test_a_board_without_a_radio_says_so_and_runs():
    with RunningBoard("rp2", radio=False, wifi=WIFI):
        system, heard = boot_and_listen()
        assert add(system, 1) == 1
        assert heard == ["no radio"]


def test_deep_sleep_waits_for_queued_commands_their_writes_and_post_stop():
    class Logger(Counter):
        def receive_command(self, command):
            if command == "sleep":
                deep_sleep(self.system, 60_000)
                deep_sleep(self.system, 1)
            elif isinstance(command, int):
                self.persist_async(command, self.receive_recover)

        def post_stop(self):
            self.save_snapshot((self.total + 1000, b"several erases" * 900))

    class Woken(Counter):
        def receive_snapshot(self, snapshot):
            self.total = snapshot.data[0]

    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000, wifi=WIFI) as board:
            system = perdure.boot()
            logger = system.spawn(Logger)
            for command in [1, "sleep"] + [1] * 19:
                logger.tell(command)
            cause, _ = board.until_reset(system.run_forever)
            assert cause == ("wake" if port == "esp32" else "reset")
            assert sum(board.slept_ms) == 60_000 and board.radio.was_off_at_reset
            system = perdure.boot()
            total = system.spawn(Woken).ask(0)
            system.run_for(100)
            assert total.poll() == 1020 and board.crashes() == []


def test_an_rp2_sleeps_for_longer_than_its_own_limit():
    with RunningBoard("rp2") as board:
        assert board.until_reset(deep_sleep, perdure.boot(), DAY_MS)[0] == "reset"
        assert sum(board.slept_ms) == DAY_MS


def test_a_system_that_is_never_quiet_sleeps_after_thirty_seconds():
    class Restless(Actor):
        def receive(self, message):
            board.pass_time(100)
            self.ref.tell(message)

    with RunningBoard("esp32") as board:
        system = perdure.boot()
        system.spawn(Restless).tell("again")
        for wrong in 0, 1.5, "60", 25 * DAY_MS:
            with raises(ValueError):
                deep_sleep(system, wrong)
        _, uptime_ms = board.until_reset(deep_sleep, system)
        assert 30_000 <= uptime_ms < 31_000 and board.slept_ms == [None]
        assert "still busy after 30 s" in board.printed[0]


def test_a_timestamp_counts_from_1970_on_each_port_and_is_none_until_the_clock_is_set():
    for port, start_of_2026_ms in ("rp2", 1_767_225_600_000), (
        "esp32",
        820_540_800_000,
    ):
        with RunningBoard(port) as board:
            system = perdure.boot()
            for _ in range(5 * 365 // 10):
                assert timestamp_ms(system) is None
                board.pass_time(10 * DAY_MS)
            board.time.set_to_ms = start_of_2026_ms - board.uptime_ms
            board.pass_time(1)
            assert timestamp_ms(system) == 1_767_225_600_001
