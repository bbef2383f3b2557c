"""`DutyCycle`: its beat, its limit and its radio, on simulated RP2 and ESP32 chips."""

import os

import perdure
from perdure import Actor
from perdure.device import DutyCycle, deep_sleep, set_clock
from perdure.flash.regions import folder
from perdure.persistence import PersistentActor
from support.battery_board import START_UP_MS, BatteryBoard
from support.checks import raises
from support.counting_app import Counter, add
from support.simulated_ports import FOLDER, PORTS, write_file

MINUTE_MS = 60_000
BEAT_MS = 15 * MINUTE_MS


def app(work=None, radio_every=4, boots=False, **options):
    """A main.py. Its `radio` has `has_radio` of each wake."""

    class Main:
        radio = []

        def __call__(self):
            with DutyCycle(BEAT_MS, radio_every=radio_every, **options) as cycle:
                self.radio.append(int(cycle.has_radio))
                if work:
                    work(cycle)
                if boots and cycle.has_radio:
                    perdure.boot()

    return Main()


def gaps(times):
    return [later - earlier for earlier, later in zip(times, times[1:])]


def crashes(board):
    return [crash["what"] for crash in board.crashes()]


def test_the_beat_does_not_drift_with_the_time_awake_while_the_clock_is_unset():
    for port in PORTS:
        with BatteryBoard(port, wifi=None) as board:
            main = app(lambda _: board.pass_time(1234 * len(board.wakes)))
            assert board.wake(main, 6) == ["sleep"] * 6
            assert gaps(board.wakes)[1:] == [BEAT_MS] * 4
            assert 0 <= gaps(board.wakes)[0] - BEAT_MS <= START_UP_MS


def test_once_the_clock_is_set_wakes_fall_on_the_multiples_of_the_period():
    for port in PORTS:
        with BatteryBoard(port) as board:
            board.pass_time(7 * MINUTE_MS)
            board.restart()
            board.wake(app(boots=True), 6)
            assert [each % BEAT_MS for each in board.wakes[1:]] == [0] * 5
            assert gaps(board.wakes)[1:] == [BEAT_MS] * 4


def test_an_inexact_oscillator_neither_repeats_nor_skips_a_beat():
    for error in -20, 20:
        with BatteryBoard("esp32") as board:
            board.oscillator_error = error
            board.wake(app(boots=True), 10)
            beats = [(each + BEAT_MS // 2) // BEAT_MS for each in board.wakes]
            assert gaps(beats) == [1] * 9
            # The wakes after those with the radio are out by one sleep's error only.
            for at in 5, 9:
                assert abs(board.wakes[at] - beats[at] * BEAT_MS) < 20_000


def test_a_clock_that_is_stepped_by_hours_moves_the_beat_by_half_a_period_at_most():
    steps_ms = {"rp2": -187 * MINUTE_MS, "esp32": 308 * MINUTE_MS}

    def step(_):
        if len(board.wakes) in (1, 3):
            error_ms = steps_ms[board.port] * (len(board.wakes) == 3)
            set_clock(perdure.open_store(), board.true_ms() + error_ms)

    for port in PORTS:
        with BatteryBoard(port, wifi=None) as board:
            board.wake(app(step), 5)
            assert gaps(board.wakes)[1:] == [BEAT_MS, 22 * MINUTE_MS, BEAT_MS]


def test_a_wake_by_a_pin_leaves_the_beat_as_it_is():
    with BatteryBoard("esp32", wifi=None) as board:
        main = app()
        board.wake(main)
        board.pin_after_ms = 14 * MINUTE_MS
        board.wake(main, 4)
        first = board.wakes[1]
        since = [each - first for each in board.wakes[2:]]
        assert since == [14 * MINUTE_MS + START_UP_MS, BEAT_MS, 2 * BEAT_MS]


def test_a_wake_that_overruns_its_beat_leaves_that_beat_out():
    def overrun(_):
        board.pass_time(20 * MINUTE_MS * (len(board.wakes) == 2))

    for port in PORTS:
        with BatteryBoard(port, wifi=None) as board:
            board.wake(app(overrun, awake_ms=30 * MINUTE_MS), 4)
            assert gaps(board.wakes)[1:] == [2 * BEAT_MS, BEAT_MS]


def test_a_hang_ends_at_the_limit_and_the_board_sleeps_until_its_next_beat():
    def hang(_):
        if len(board.wakes) in (2, 4):
            board.pass_time(10 * BEAT_MS)

    for port in PORTS:
        with BatteryBoard(port, wifi=None) as board:
            main = app(hang, awake_ms=20_000)
            endings = board.wake(main, 7)
            assert endings == ["sleep", "watchdog"] * 2 + ["sleep"] * 3
            assert board.awake_ms[1:3] == [START_UP_MS + 20_000, START_UP_MS]
            wakes = [board.wakes[at] for at in (1, 3, 5, 6)]
            assert gaps(wakes) == [BEAT_MS] * 3 and len(main.radio) == 5
            assert crashes(board) == ["the watchdog ended a wake"]


def test_a_board_that_hangs_in_c_at_every_wake_keeps_its_beat_and_its_radio_wakes():
    for port in PORTS:
        with BatteryBoard(port, wifi=None) as board:
            main = app(lambda _: board.hang_in_c(), radio_every=3)
            assert board.wake(main, 14) == ["watchdog", "sleep"] * 7
            assert main.radio == [1, 0, 0, 1, 0, 0, 1]
            assert gaps(board.wakes[2::2]) == [BEAT_MS] * 5
            assert max(board.awake_ms) <= START_UP_MS + 30_000


def test_a_tls_handshake_may_outlast_an_rp2s_watchdog_but_the_limit_holds():
    def shake_hands(_):
        system = perdure.boot()
        system.hold_watchdog(True)
        board.machine.timer = None  # As in any call into C.
        board.pass_time(12_000)
        system.hold_watchdog(False)
        board.pass_time(BEAT_MS)

    with BatteryBoard("rp2", wifi=None) as board:
        assert board.wake(app(shake_hands)) == ["watchdog"]
        assert board.awake_ms == [START_UP_MS + 30_000]


def test_an_rp2_that_the_app_resets_sleeps_first_and_claims_no_time():
    def reset(_):
        store = perdure.open_store()
        times.append(perdure.device.timestamp_ms(store))
        set_clock(store, board.true_ms())
        board.machine.reset()

    with BatteryBoard("rp2", wifi=None) as board:
        times = []
        assert board.wake(app(reset), 4) == ["reset", "sleep"] * 2
        assert times == [None, None]


def test_an_error_is_recorded_once_without_secrets_and_the_board_sleeps_at_once():
    def fail(_):
        raise OSError("no sensor, says hunter22")

    for port in PORTS:
        with BatteryBoard(port) as board:
            board.wake(app(fail))
            board.chip.reset_counters()
            assert board.wake(app(fail), 3) == ["sleep"] * 3
            assert board.awake_ms[1:] == [START_UP_MS] * 3 and board.writes() == 0
            assert crashes(board) == ["an error ended a wake"]
            for text in board.crashes()[0]["traceback"], board.printed[-1]:
                assert text.endswith("OSError: no sensor, says ***")


def test_a_boot_that_fails_ends_in_a_sleep_and_never_in_safe_mode():
    for port in PORTS:
        with BatteryBoard(port, watchdog_ms=2000) as board:
            write_file(FOLDER + ".restoring", b"")
            assert board.wake(app(boots=True, radio_every=1), 5) == ["sleep"] * 5
            assert board.awake_ms[1:] == [START_UP_MS] * 4
            assert board.radio.was_off_at_reset
            write_file("/perdure.json", b"{")
            assert board.wake(app(boots=True, radio_every=1)) == ["sleep"]
            assert "SettingsError" in board.printed[-1]


def test_a_system_that_runs_for_ever_is_shut_down_in_order_before_the_limit():
    class Restless(Actor):
        def receive(self, message):
            board.pass_time(100)
            self.ref.tell(message)

        def post_stop(self):
            stopped.append(board.port)

    def run(_):
        system = perdure.boot()
        system.spawn(Restless).tell("again")
        system.run_forever()

    stopped = []
    for port in PORTS:
        with BatteryBoard(port, watchdog_ms=2000) as board:
            assert board.wake(app(run, awake_ms=20_000)) == ["sleep"]
            assert 17_000 <= board.awake_ms[0] - START_UP_MS < 17_500
            assert board.radio.was_off_at_reset and board.crashes() == []
    assert stopped == list(PORTS)


def test_a_handler_can_end_the_wake():
    class Sleepy(Actor):
        def receive(self, cycle):
            cycle.sleep()

    def run(cycle):
        system = perdure.boot()
        system.spawn(Sleepy).tell(cycle)
        system.run_forever()

    with BatteryBoard("esp32", wifi=None) as board:
        assert board.wake(app(run), 2) == ["sleep"] * 2
        assert board.awake_ms[1] < START_UP_MS + 20


def test_a_recovery_that_takes_longer_than_the_limit_is_finished():
    class Slow(Counter):
        def receive_recover(self, event):
            board.pass_time(200)
            self.total += event

        def on_recovery_completed(self):
            totals.append(self.total)

    class Writer(PersistentActor):
        persistence_id = "counter"

        def receive_command(self, count):
            self.persist_all([1] * count, bool)

    with BatteryBoard("rp2", wifi=None) as board:
        totals, system = [], perdure.boot()
        system.spawn(Writer).tell(60)
        system.run_for(100)
        board.restart()
        main = app(lambda _: perdure.boot().spawn(Slow), awake_ms=5000)
        assert board.wake(main) == ["sleep"] and totals == [60]


def test_a_first_boot_may_take_longer_than_the_limit_to_make_its_journal():
    for port in PORTS:
        with BatteryBoard(port, wifi=None, journal_kib=64) as board:
            folder.remove(FOLDER)
            ioctl = board.chip.ioctl

            def slow_erases(operation, argument, ioctl=ioctl):
                board.pass_time(400 * (operation == 6))
                return ioctl(operation, argument)

            board.chip.ioctl = slow_erases
            main = app(lambda _: perdure.open_store().counter("n").add(), awake_ms=3000)
            assert board.wake(main, 2) == ["sleep"] * 2 and board.awake_ms[0] > 6000
            assert perdure.open_store().counter("n").value == 2


def test_ctrl_c_leaves_the_board_awake_and_the_next_start_is_a_fresh_one():
    # In the app's own code, in the wait after a power-on, and in an RP2's sleep.
    for port, at_ms in (
        ("rp2", 500),
        ("esp32", 500),
        ("rp2", 9000),
        ("esp32", 9000),
        ("rp2", 60_000),
    ):
        with BatteryBoard(port, wifi=None) as board:
            main = app(lambda _: board.pass_time(1000))
            board.ctrl_c_at_ms = at_ms
            with raises(KeyboardInterrupt):
                main()
            board.pass_time(59 * MINUTE_MS)
            board.restart("soft")
            assert board.wake(main) == ["sleep"]
            assert main.radio == [1, 1] and board.crashes() == []


def test_only_a_power_on_waits_ten_seconds_for_a_cable():
    for port in PORTS:
        with BatteryBoard(port, wifi=None) as board:
            board.wake(app(), 2)
            assert board.awake_ms == [START_UP_MS + 10_000, START_UP_MS]


def test_an_app_of_actors_starts_the_radio_and_waits_for_it_only_every_nth_wake():
    for port in PORTS:
        with BatteryBoard(port, mqtt={"broker": "mqtt://broker.invalid"}) as board:
            totals, starts = [], []

            def count(_, totals=totals, starts=starts):
                system = perdure.boot()
                system.mqtt.publish("farm/awake", "yes")
                totals.append(add(system, 1))
                starts.append(board.radio.starts)

            board.wake(app(count, radio_every=3))
            del board.printed[:]
            board.wake(app(count, radio_every=3), 2)
            assert max(board.awake_ms[1:]) < START_UP_MS + 20 and board.printed == []
            board.wake(app(count, radio_every=3), 2)
            assert totals == [1, 2, 3, 4, 5] and starts == [1, 1, 1, 2, 2]


def test_counting_wakes_writes_nothing_and_leaves_the_apps_rtc_memory_alone():
    for port in PORTS:
        with BatteryBoard(port, wifi=None) as board:
            seen = []
            main = app(lambda _, seen=seen: seen.append(board.rtc_memory()))
            board.rtc_memory(b"mine")
            board.wake(main)
            board.chip.reset_counters()
            board.wake(main, 8)
            assert main.radio == [1, 0, 0, 0] * 2 + [1] and board.writes() == 0
            assert seen == [b"mine"] * 9


def test_with_no_room_for_the_count_the_number_of_the_beat_stands_in():
    with BatteryBoard("esp32", wifi=None) as board:
        board.rtc_memory(bytes(2048))
        main = app()
        board.wake(main, 9)
        assert main.radio == [1, 0, 0, 0] * 2 + [1]


def test_a_board_that_browns_out_whenever_the_radio_starts_goes_on_logging():
    for port in PORTS:
        with BatteryBoard(port) as board:
            board.browns_out = True
            main = app(lambda _: add(perdure.boot(), 1), radio_every=3)
            endings = board.wake(main, 9)
            assert endings == ["power"] + ["sleep"] * 3 + ["power"] * 2 + ["sleep"] * 3
            board.browns_out = False
            assert board.wake(main) == ["sleep"] and len(board.requests) == 1
            assert add(perdure.boot(), 0) == 7


def test_a_board_whose_power_is_cut_in_every_sleep_has_the_radio_at_every_wake():
    for port in PORTS:
        with BatteryBoard(port) as board:
            main = app(boots=True, radio_every=50)
            for _ in range(3):
                board.wake(main)
                board.restart("power")
            assert main.radio == [1, 1, 1] and len(board.requests) == 3
            assert "perdure-radio-trial" not in os.listdir("/")


def test_a_journal_on_jetstream_is_refused_in_a_wake_without_the_radio():
    nats = {"servers": ["nats://server.invalid"], "journal": "jetstream"}
    with BatteryBoard("esp32", nats=nats) as board:
        board.wake(app())
        assert board.wake(app(lambda _: perdure.boot())) == ["sleep"]
        assert board.printed[-1].endswith("call boot() only if cycle.has_radio")


def test_mistakes_are_named():
    for wrong in 0, 999, 1.5e3, "60", True, 8 * 86_400_000:
        with raises(ValueError, "period_ms must be a whole number from 1000"):
            DutyCycle(wrong)
    with raises(ValueError, "awake_ms must be"):
        DutyCycle(BEAT_MS, awake_ms=30)
    with raises(ValueError, "radio_every must be"):
        DutyCycle(BEAT_MS, radio_every=0)
    with raises(RuntimeError, "with DutyCycle(...) as cycle:"):
        DutyCycle(BEAT_MS).sleep()
    with BatteryBoard("rp2") as board:
        board.wake(app(lambda _: deep_sleep(perdure.open_store(), 1000)))
        assert board.printed[-1].endswith("not by deep_sleep")
        perdure.open_store()
        with raises(RuntimeError, "before boot() and open_store()"):
            app()()
        with raises(TypeError, "takes a system or a store"):
            deep_sleep(1000)
