"""Durable timers and schedules under `boot()`, on simulated RP2 and ESP32 chips."""

import perdure
from perdure import Actor
from perdure.device import DurableTimer, Schedule, deep_sleep, local_time, set_clock
from support.simulated_lan import BoardOnLan
from support.simulated_ports import PORTS
from support.triggers import DAY_MS, HOUR_MS, MINUTE_MS, MONDAY_MS


def test_a_timer_counts_through_deep_sleeps_with_or_without_a_clock():
    class Valve(Actor):
        def pre_start(self):
            timer = DurableTimer(self.system, "off", self.ref)
            if not seen:
                timer.start(50 * MINUTE_MS)
            seen.append(timer.remaining_ms and round(timer.remaining_ms / MINUTE_MS))

        def receive(self, message):
            seen.append(message)

    for port in PORTS:
        # The clock is set never, before the start, or at a later wake.
        for set_at_wake in None, 0, 2:
            with BoardOnLan(port, wifi=None) as board:
                seen = []
                for wake in range(6):
                    system = perdure.boot()
                    if wake == set_at_wake:
                        system.store.counter("wakes").add()
                        set_clock(system, board.true_ms())
                    system.spawn(Valve)
                    board.until_reset(deep_sleep, system, 15 * MINUTE_MS)
                    board.pass_time(456)
                assert seen == [50, 35, 20, 5, 0, "off", None], (
                    port,
                    set_at_wake,
                    seen,
                )


def test_without_a_clock_it_fires_after_any_reset_that_loses_count_of_the_time():
    for port, cause, left_ms in (
        ("rp2", "power", 0),
        ("rp2", "watchdog", 0),
        ("esp32", "power", 0),
        ("esp32", "watchdog", HOUR_MS - 5000),
    ):
        with BoardOnLan(port, wifi=None) as board:
            system = perdure.boot()
            DurableTimer(system, "off", print).start(HOUR_MS)
            system.run_for(5000)
            board.restart(cause)
            system = perdure.boot()
            system.store.counter("boots").add()  # After a cut, this begins a new era.
            assert DurableTimer(system, "off", print).remaining_ms == left_ms


def test_a_long_timer_outlives_a_power_cut_on_a_board_with_a_time_server():
    for port in PORTS:
        with BoardOnLan(port) as board:
            system, fired = perdure.boot(), []
            DurableTimer(system, "filter", fired.append, 1).start(30 * DAY_MS)
            due_ms = board.true_ms() + 30 * DAY_MS
            system.run_for(5000)
            board.pass_time(DAY_MS)
            board.restart("power")
            system = perdure.boot()
            timer = DurableTimer(system, "filter", fired.append, 1)
            system.run_for(5000)
            assert (timer.remaining_ms, fired) == (due_ms - board.true_ms(), [])


def test_the_wait_for_the_clock_runs_out_during_a_deep_sleep():
    for port in PORTS:
        with BoardOnLan(port, wifi=None) as board:
            system, fired = perdure.boot(), []
            set_clock(system, MONDAY_MS)
            DurableTimer(system, "off", print).start(10 * MINUTE_MS)
            board.restart("power")
            for wake in range(3):
                system = perdure.boot()
                DurableTimer(system, "off", fired.append, wake)
                board.until_reset(deep_sleep, system, 2 * MINUTE_MS)
            assert fired == [1]


def test_a_sleeping_board_runs_its_schedule_once_a_day_in_the_zone_of_its_settings():
    def water():
        now = local_time(system)
        runs.append((now.day, now.hour, now.minute))

    for port in PORTS:
        with BoardOnLan(port, wifi=None, time_zone="<+02>-2") as board:
            runs = []
            for sleep_ms in 4 * HOUR_MS + 10 * MINUTE_MS, 1000, DAY_MS, 1000:
                system = perdure.boot()
                if not local_time(system):
                    set_clock(system, MONDAY_MS)
                Schedule(system, "water", water, at="6:00")
                board.until_reset(deep_sleep, system, sleep_ms)
            assert runs == [(1, 6, 10), (2, 6, 10)]
