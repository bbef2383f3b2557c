"""SNTP, and the time across deep sleep, on simulated RP2 and ESP32 chips."""

import sys

import perdure
from perdure import Actor
from perdure.device import (
    ClockSet,
    SettingsError,
    deep_sleep,
    local_time,
    set_clock,
    timestamp_ms,
    wifi,
)
from support.checks import raises
from support.counting_app import add
from support.simulated_lan import START_MS, WIFI, BoardOnLan, ntp_time
from support.simulated_machine import RunningBoard
from support.simulated_ports import PORTS

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000
YEAR_MS = 365 * DAY_MS


def boot_and_listen():
    class Listener(Actor):
        def pre_start(self):
            self.system.event_stream.subscribe(self.ref, ClockSet)

        def receive(self, event):
            heard.append(event)

    heard, system = [], perdure.boot()
    system.spawn(Listener)
    return system, heard


def run_quickly(system, ms):
    """Without the check of the link in each second, which would take most of the time."""
    system.run_for(5000)
    station = system.system_guardian.child("wifi").actor
    assert isinstance(station, wifi.Station) and station.address
    station.cancel_timer("step")
    system.run_for(ms - 5000)


def error_ms(board, system):
    return timestamp_ms(system) - board.true_ms()


def pauses_s(board):
    times = [time_ms for time_ms, _ in board.requests]
    return [(later - earlier) // 1000 for earlier, later in zip(times, times[1:])]


def patched(reply, at, data):
    return reply[:at] + data + reply[at + len(data) :]


def test_a_clock_that_was_never_set_is_set_to_the_millisecond_once_wifi_is_up():
    for port in PORTS:
        with BoardOnLan(port) as board:
            system, heard = boot_and_listen()
            assert add(system, 1) == 1 and timestamp_ms(system) is None
            system.run_for(3400)
            assert error_ms(board, system) == 0
            assert abs(system.toolbox.wall_time_ms() - board.true_ms()) < 1000
            assert board.names_asked == ["pool.ntp.org"] and board.open_sockets <= 1
            assert [event.is_first for event in heard] == [True]
            unset_ms = 1_609_459_200_000 if port == "rp2" else 946_684_800_000
            assert heard[0].step_ms == START_MS - unset_ms
            assert board.printed[1:] == ["the clock is set, by pool.ntp.org"]


def test_the_clock_is_kept_right_by_one_request_an_hour():
    with BoardOnLan("rp2", time_server="192.0.2.5:1123") as board:
        system, heard = boot_and_listen()
        run_quickly(system, 90 * MINUTE_MS)
        assert len(heard) == 1  # A clock that is right is left alone.
        board.time.set_to_ms += 700
        system.run_for(10 * HOUR_MS)
        assert error_ms(board, system) == 0
        assert [(each.step_ms, each.is_first) for each in heard[1:]] == [(-700, False)]
        assert all(3600 <= pause < 3860 for pause in pauses_s(board))
        assert {address for _, address in board.requests} == {("192.0.2.5", 1123)}


def test_nobody_is_asked_if_the_server_is_off_or_the_clock_cannot_be_set():
    with BoardOnLan("rp2", time_server=False) as board:
        run_quickly(perdure.boot(), HOUR_MS)
        assert board.requests == board.names_asked == []
    with BoardOnLan("esp32") as board:
        del board.machine.RTC
        system = perdure.boot()
        run_quickly(system, HOUR_MS)
        set_clock(system, START_MS)
        assert board.requests == [] and timestamp_ms(system) is None


def test_a_reply_that_is_forged_or_nonsense_sets_nothing():
    def change(at, data):
        return lambda reply, source: [(patched(reply, at, data), source)]

    cases = (
        (lambda reply, source: [], "no answer"),
        (lambda reply, source: [(reply, ("192.0.2.66", 123))], "no answer"),
        (lambda reply, source: [(reply[:9], source)], "no answer"),
        (change(24, bytes(8)), "no answer"),
        (lambda reply, source: [(reply[:44], source)], "not a time server's answer"),
        (change(0, b"\x23"), "not a time server's answer"),
        (change(0, b"\x3c"), "not a time server's answer"),
        (change(0, b"\xe4"), "it does not know the time"),
        (change(1, b"\0"), "it does not know the time"),
        (change(1, b"\x10"), "it does not know the time"),
        (change(4, b"\xff\xff"), "it does not know the time"),
        (change(8, b"\0\x10"), "it does not know the time"),
        (change(40, bytes(8)), "its time is nonsense"),
        (change(40, ntp_time(5000)), "its time is nonsense"),
        (change(40, ntp_time(START_MS - 2 * YEAR_MS)), "its time is nonsense"),
        (change(40, ntp_time(START_MS + 75 * YEAR_MS)), "its time is nonsense"),
    )
    with BoardOnLan("esp32") as board:
        for answer, problem in cases:
            board.answer = answer
            del board.printed[:]
            system = perdure.boot()
            run_quickly(system, 100_000)
            assert timestamp_ms(system) is None and board.open_sockets <= 1
            assert board.printed[1:] == ["time server pool.ntp.org: " + problem]
            system.shutdown()


def test_a_forged_reply_does_not_hide_the_real_one():
    with BoardOnLan("rp2") as board:
        board.answer = lambda reply, source: [
            (reply[:24] + ntp_time(START_MS + YEAR_MS) * 3, source),
            (reply, source),
        ]
        system = perdure.boot()
        system.run_for(4000)
        assert error_ms(board, system) == 0 and len(board.requests) == 1


def test_a_reply_that_waited_through_a_stall_is_not_used():
    with BoardOnLan("rp2") as board:
        system = perdure.boot()
        while not board.requests:
            system.run_for(10)
        board.pass_time(5000)
        system.run_for(100)
        assert error_ms(board, system) == 0 and len(board.requests) == 2


def test_every_date_up_to_2099_is_set_although_ntps_seconds_wrap_in_2036():
    wrap_ms, leap_day_ms = 2_085_978_496_000, 1_835_395_200_000
    for time_ms in wrap_ms - 9000, wrap_ms, (1 << 31) * 1000, leap_day_ms:
        with BoardOnLan("rp2") as board:
            board.server_error_ms = time_ms - START_MS
            system = perdure.boot()
            system.run_for(4000)
            assert error_ms(board, system) == board.server_error_ms
    with BoardOnLan("esp32", wifi=None) as board:
        system = perdure.boot()
        for step in range(700):
            time_ms = START_MS + step * (38 * DAY_MS + 3_723_456)
            set_clock(system, time_ms)
            assert system.toolbox.wall_time_ms() == time_ms
        for wrong in START_MS // 1000, START_MS * 1000, 1.8e12, None:
            with raises(ValueError, "whole ms from 1970"):
                set_clock(system, wrong)


def test_a_silent_server_is_asked_less_and_less_often_at_each_of_its_addresses():
    with BoardOnLan("rp2") as board:
        answer, board.answer = board.answer, lambda *_: []
        system = perdure.boot()
        run_quickly(system, 6 * MINUTE_MS + 30_000)
        assert pauses_s(board) == [2, 2, 18, 34, 66, 130, 130]
        assert len({address for _, address in board.requests[:2]}) == 2
        board.answer = answer
        system.run_for(130_000)
        assert error_ms(board, system) == 0
        board.answer, board.requests = lambda *_: [], []
        system.run_for(5 * HOUR_MS)
        assert pauses_s(board)[7:12] == [514, 1026, 2050, 3602, 3602]
        assert error_ms(board, system) == 0


def test_each_kiss_of_death_doubles_the_pause():
    for code in b"RATE", b"DENY", b"RSTR":
        with BoardOnLan("esp32") as board:
            board.answer = lambda reply, source, code=code: [
                (patched(patched(reply, 0, b"\xe4\0"), 12, code), source)
            ]
            system = perdure.boot()
            run_quickly(system, 35 * MINUTE_MS)
            assert pauses_s(board) == [64, 128, 256, 512, 1024]
            assert timestamp_ms(system) is None
            assert board.printed[-1].endswith("it refuses, with " + code.decode())


def test_a_jump_is_believed_only_once_it_has_lasted_as_long_as_the_old_time():
    with BoardOnLan("rp2") as board:
        system, heard = boot_and_listen()
        run_quickly(system, 3 * DAY_MS)
        board.server_error_ms = 10 * YEAR_MS
        system.run_for(20 * HOUR_MS)
        board.server_error_ms = 0
        system.run_for(2 * HOUR_MS)
        board.server_error_ms = 10 * YEAR_MS
        system.run_for(20 * HOUR_MS)
        assert error_ms(board, system) == 0 and len(heard) == 1
        system.run_for(8 * HOUR_MS)
        assert error_ms(board, system) == 10 * YEAR_MS


def test_one_wrong_reply_at_the_start_is_undone_at_the_next_check():
    with BoardOnLan("rp2") as board:
        board.server_error_ms = DAY_MS
        system, _ = boot_and_listen()
        system.run_for(MINUTE_MS)
        assert error_ms(board, system) == DAY_MS
        board.server_error_ms = 0
        run_quickly(system, 66 * MINUTE_MS)
        assert error_ms(board, system) == 0


def test_a_clock_that_was_set_wrongly_is_corrected_by_two_replies_that_agree():
    with BoardOnLan("esp32") as board:
        set_clock(perdure.boot(), START_MS + 2 * HOUR_MS)
        system, heard = boot_and_listen()
        run_quickly(system, 59_000)
        assert board.requests == []
        system.run_for(5 * MINUTE_MS)
        assert len(board.requests) == 2 and error_ms(board, system) == 0
        board.time.set_to_ms -= (
            DAY_MS  # As the app's own light sleep would do on an RP2.
        )
        system.run_for(65 * MINUTE_MS)
        assert len(board.requests) == 3 and error_ms(board, system) == 0


def test_the_time_outlives_deep_sleeps_but_not_a_power_cut():
    for port in PORTS:
        with BoardOnLan(port, wifi=None, watchdog_ms=2000) as board:
            system = perdure.boot()
            set_clock(system, board.true_ms())
            for sleep_ms in 1234, 15 * MINUTE_MS + 77, 20 * DAY_MS:
                system.run_for(333)
                board.until_reset(deep_sleep, system, sleep_ms)
                board.pass_time(456)  # The firmware and the imports.
                system = perdure.boot()
                assert error_ms(board, system) == 0
            assert board.crashes() == []
            board.until_reset(deep_sleep, system, 1000)
            board.restart("power")
            assert timestamp_ms(perdure.boot()) is None


def test_an_rp2_has_no_time_after_a_reset_or_a_sleep_of_unknown_length():
    with BoardOnLan("rp2", wifi=None) as board:
        for end in lambda _: board.machine.reset(), deep_sleep:
            system = perdure.boot()
            set_clock(system, START_MS)
            board.until_reset(deep_sleep, system, 1000)
            board.until_reset(end, perdure.boot())
            assert timestamp_ms(perdure.boot()) is None


def test_a_board_that_wakes_often_waits_for_the_time_at_first_and_then_once_an_hour():
    for port in PORTS:
        with BoardOnLan(port) as board:
            awake_s = []
            for _ in range(8):
                _, ms = board.until_reset(deep_sleep, perdure.boot(), 16 * MINUTE_MS)
                awake_s.append((ms - 16 * MINUTE_MS) // 1000)
            assert awake_s == [3, 0, 0, 3, 0, 0, 0, 3] and len(board.requests) == 3
            assert error_ms(board, perdure.boot()) == 0 and board.open_sockets == 0


def test_a_wake_gives_up_on_wifi_after_its_budget_and_on_a_silent_server_before():
    for own, awake_ms in (WIFI, 10_000), (dict(WIFI, wake_budget_ms=2500), 2500):
        with BoardOnLan("esp32", wifi=own) as board:
            board.radio.router = None
            _, ms = board.until_reset(deep_sleep, perdure.boot())
            assert awake_ms <= ms < awake_ms + 20 and board.radio.was_off_at_reset
    with BoardOnLan("esp32", wifi=dict(WIFI, wake_budget_ms=60_000)) as board:
        board.answer = lambda *_: []
        assert 9000 < board.until_reset(deep_sleep, perdure.boot())[1] < 9500


def test_local_time_follows_the_zone_of_the_settings():
    with BoardOnLan("esp32", time_zone="CET-1CEST,M3.5.0,M10.5.0/3") as board:
        system = perdure.boot()
        assert local_time(system) is None
        system.run_for(4000)
        assert str(local_time(system)) == "2026-07-01T14:00:04+02:00"
    with BoardOnLan("rp2") as board:
        system = perdure.boot()
        set_clock(system, board.true_ms())
        assert str(local_time(system)) == "2026-07-01T12:00:00+00:00"


def test_a_zones_name_that_was_not_converted_is_refused_before_anything_is_written():
    with RunningBoard("rp2", time_zone="Europe/Berlin") as board:
        board.chip.reset_counters()
        with raises(SettingsError, '/perdure.json: "time_zone" is no rule like'):
            perdure.boot()
        assert board.writes() == 0 and "perdure.device.node_names" not in sys.modules
