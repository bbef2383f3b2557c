"""The watchdog and safe mode on simulated RP2 and ESP32 chips."""

import os

import perdure
from perdure import Actor, Kill, backoff_on_failure, backoff_on_stop
from perdure.device import pause_watchdog
from perdure.device.crashes import CrashLog, parse
from perdure.persistence import JournalError
from perdure.testkit.nor_flash import PowerCut
from support.checks import raises
from support.counting_app import Counter, add
from support.simulated_machine import RunningBoard
from support.simulated_ports import PORTS, SimulatedBoard, fill_filesystem, read_file

MINUTE_MS = 60_000
RESET = "the watchdog reset the board"


def obeying(system, name="valve"):
    """An actor whose messages are functions, which it calls with itself."""

    class Obeying(Actor):
        def receive(self, order):
            order(self)

    return system.spawn(Obeying, name)


def hang(board, after_ms=0):
    system = perdure.boot()
    system.run_for(after_ms)
    obeying(system).tell(lambda _: board.pass_time(60 * MINUTE_MS))
    cause, uptime_ms = board.until_reset(system.run_forever)
    assert cause == "watchdog"
    return uptime_ms


def is_held_back(board):
    perdure.boot()
    return board.uptime_ms > 0


def whats(board):
    return [crash["what"] for crash in board.crashes()]


def test_a_computation_that_holds_the_watchdog_may_outlast_it_but_no_later_one():
    def compute(actor):
        actor.system.hold_watchdog(True)
        board.pass_time(20_000)
        actor.system.hold_watchdog(False)

    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000) as board:
            system = perdure.boot()
            valve = obeying(system)
            valve.tell(compute)
            system.run_for(25_000)
            valve.tell(compute)
            valve.tell(lambda _: board.pass_time(MINUTE_MS))
            cause, uptime_ms = board.until_reset(system.run_forever)
            assert cause == "watchdog" and 47_000 <= uptime_ms <= 50_000


def test_idle_and_slow_actors_are_left_alone_and_a_stuck_one_resets_the_board():
    for port, limit_ms in ("rp2", 1000), ("rp2", 30_000), ("esp32", 30_000):
        with RunningBoard(port, watchdog_ms=limit_ms) as board:
            system = perdure.boot()
            valve = obeying(system)
            for idle_ms in MINUTE_MS, 999, 1, 500:
                system.run_for(idle_ms)
                valve.tell(lambda _, ms=limit_ms - 1: board.pass_time(ms))
                system.run_until_idle()
            stuck_at_ms = board.uptime_ms
            valve.tell(lambda _: board.pass_time(60 * MINUTE_MS))
            cause, uptime_ms = board.until_reset(system.run_forever)
            assert cause == "watchdog"
            assert limit_ms <= uptime_ms - stuck_at_ms <= limit_ms + 2000
            perdure.boot()
            culprit = " in a handler of /user/valve" if port == "rp2" else ""
            assert whats(board) == [RESET + culprit]


def test_a_heap_that_stays_full_resets_the_board_and_a_short_shortage_does_not():
    def starve(until_ms):
        if board.uptime_ms < until_ms:
            raise MemoryError

    with RunningBoard("rp2", watchdog_ms=5000) as board:
        system = perdure.boot()
        system.call_with_retry(starve, 3000)
        system.run_for(MINUTE_MS)
        system.call_with_retry(starve, 60 * MINUTE_MS)
        cause, uptime_ms = board.until_reset(system.run_forever)
        assert cause == "watchdog" and 5000 <= uptime_ms - MINUTE_MS <= 8000
        assert whats(board)[0].startswith("the heap has been full for")


def test_the_next_boot_learns_of_a_full_heap_unless_the_shortage_had_passed():
    def starve(until_ms):
        if board.uptime_ms < until_ms:
            raise MemoryError

    for port in PORTS:
        with RunningBoard(port, watchdog_ms=8000) as board:
            system = perdure.boot()
            system.call_with_retry(starve, 60 * MINUTE_MS)
            board.until_reset(system.run_forever)
            system = perdure.boot()
            assert whats(board)[-1] == RESET + ", while the heap was full"
            system.call_with_retry(starve, 6500)
            system.run_for(MINUTE_MS)
            obeying(system).tell(lambda _: board.pass_time(60 * MINUTE_MS))
            board.until_reset(system.run_forever)
            perdure.boot()
            assert whats(board)[-1].startswith(RESET) and "heap" not in whats(board)[-1]


def test_an_actor_that_only_keeps_itself_busy_resets_the_board_and_is_named():
    def spin(actor):
        board.pass_time(50)
        actor.ref.tell(spin)

    for port in PORTS:
        with RunningBoard(port, watchdog_ms=5000) as board:
            system = perdure.boot()
            obeying(system, "spinner").tell(spin)
            cause, uptime_ms = board.until_reset(system.run_for, MINUTE_MS)
            assert cause == "watchdog" and 5000 < uptime_ms < 7500
            assert whats(board) == ["no progress for 5000 ms; busy: /user/spinner"]


def test_storing_and_replaying_for_long_is_progress_but_replaying_in_a_loop_is_not():
    class Slow(Counter):
        def receive_recover(self, event):
            board.pass_time(500)

        def receive_command(self, left):
            board.pass_time(500)
            self.persist(left, lambda _: left and self.ref.tell(left - 1))

    class Failing(Slow):
        def on_recovery_completed(self):
            self.ref.tell("a poisoned command")

        def receive_command(self, command):
            raise ValueError(command)

    with RunningBoard("esp32", watchdog_ms=2000) as board:
        system = perdure.boot()
        system.spawn(Slow).tell(19)
        system.run_for(20_000)
        board.restart()
        system = perdure.boot()
        system.spawn(Failing)
        cause, uptime_ms = board.until_reset(system.run_for, MINUTE_MS)
        assert cause == "watchdog" and 20 * 500 < uptime_ms < 16_000


class Sensorless(Actor):
    def pre_start(self):
        raise OSError(5)


class Unrecoverable(Counter):
    def on_recovery_completed(self):
        self.persist(1, lambda _: None)

    def receive_recover(self, event):
        raise ValueError(event)


def test_a_top_level_actor_that_a_failure_has_stopped_resets_the_board():
    for factory in Sensorless, Unrecoverable, backoff_on_failure(Sensorless, 10, 10):
        with RunningBoard("rp2", watchdog_ms=2000) as board:
            add(perdure.boot(), 1)
            board.restart()
            system = perdure.boot()
            system.spawn(factory, "meter")
            cause, uptime_ms = board.until_reset(system.run_for, MINUTE_MS)
            assert cause == "watchdog" and uptime_ms < 5000
            assert whats(board)[-1] == "a failure has stopped /user/meter"


def test_an_actor_that_is_stopped_on_purpose_or_replaced_is_no_fault():
    with RunningBoard("esp32", watchdog_ms=2000) as board:
        system = perdure.boot()
        obeying(system, "stopped").tell(lambda actor: actor.stop())
        obeying(system, "killed").tell(Kill)
        obeying(system, "parent").tell(lambda actor: actor.spawn(Sensorless))
        system.spawn(backoff_on_stop(Sensorless, 5000, 5000))
        system.spawn(Sensorless, "replaced")
        system.run_for(1500)
        obeying(system, "replaced")
        system.run_for(20_000)
        assert board.uptime_ms == 21_500


def test_main_py_has_a_minute_to_start_running_its_actors():
    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000) as board:
            perdure.boot()
            _, uptime_ms = board.until_reset(board.pass_time, 2 * MINUTE_MS)
            assert MINUTE_MS <= uptime_ms <= MINUTE_MS + 1000


def test_an_error_inside_boot_is_kept_and_tried_again_until_safe_mode():
    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000) as board:
            os.mkdir("/perdure-journal.restoring")
            for _ in range(3):
                with raises(JournalError):
                    perdure.boot()
                _, uptime_ms = board.until_reset(board.pass_time, 2 * MINUTE_MS)
                assert MINUTE_MS <= uptime_ms <= MINUTE_MS + 1000
            assert whats(board)[0] == "boot() failed"
            assert "was interrupted" in board.crashes()[0]["traceback"]
            os.rmdir("/perdure-journal.restoring")
            assert is_held_back(board)


def test_boot_may_take_minutes_but_not_for_ever_and_ctrl_c_pauses_it():
    def boot_taking(minutes):
        from perdure.device import storage

        def slowly(block_count):
            storage.open_board_region = open_region
            board.pass_time(minutes * MINUTE_MS)
            return open_region(block_count)

        open_region, storage.open_board_region = storage.open_board_region, slowly
        perdure.boot()

    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000) as board:
            boot_taking(9)
            board.restart()
            assert board.until_reset(boot_taking, 11)[0] == "watchdog"
            board.ctrl_c_at_ms = 1000
            with raises(KeyboardInterrupt):
                boot_taking(1)
            board.pass_time(59 * MINUTE_MS)


def test_ctrl_c_holds_the_watchdog_off_through_a_soft_reset_and_is_no_failure():
    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000) as board:
            system = perdure.boot()
            board.ctrl_c_at_ms = 4321
            with raises(KeyboardInterrupt):
                system.run_forever()
            board.restart("soft")
            board.pass_time(59 * MINUTE_MS)
            board.until_reset(board.machine.reset)
            perdure.boot()
            assert board.crashes() == []


def test_a_pause_lasts_until_the_actors_run_again_and_a_shutdown_pauses_too():
    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000) as board:
            system = perdure.boot()
            valve = obeying(system)
            valve.tell(lambda _: pause_watchdog() or board.pass_time(10 * MINUTE_MS))
            system.run_for(11 * MINUTE_MS)
            valve.tell(lambda _: board.pass_time(5000))
            assert board.until_reset(system.run_for, 10)[0] == "watchdog"
            perdure.boot().shutdown()
            board.pass_time(30 * MINUTE_MS)


def test_an_error_that_ends_the_run_is_kept_and_the_watchdog_restarts_the_app():
    with RunningBoard("esp32", watchdog_ms=2000) as board:
        system = perdure.boot()
        system.scheduler.after(10, int, "no number")
        with raises(ValueError):
            system.run_forever()
        assert "ValueError" in board.crashes()[0]["traceback"]
        assert board.until_reset(board.pass_time, 5000)[0] == "watchdog"


def test_three_failed_boots_hold_the_app_back_for_ten_minutes_or_until_ctrl_c():
    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000) as board:
            assert max(hang(board) for _ in range(3)) < 5000
            assert 10 * MINUTE_MS < hang(board) < 10 * MINUTE_MS + 5000
            assert "safe mode" in board.printed[-1]
            board.ctrl_c_at_ms = 9 * MINUTE_MS
            with raises(KeyboardInterrupt):
                perdure.boot()
            assert [crash["count"] for crash in board.crashes()] == [4, 2]
            assert whats(board)[1] == "safe mode, after 3 failed boots"
            # No reset interrupts the user at the REPL.
            board.pass_time(120 * MINUTE_MS)
            board.restart("soft")
            assert add(perdure.boot(), 1) == 1
            assert "perdure-failed-boots" not in os.listdir("/")


def test_a_power_cut_or_five_healthy_minutes_reset_the_count_of_failed_boots():
    with RunningBoard("rp2", watchdog_ms=2000) as board:
        hang(board)
        hang(board)
        hang(board, after_ms=5 * MINUTE_MS + 1000)
        assert hang(board) < 5000
        board.restart("power")
        assert hang(board) < 5000
        assert not is_held_back(board)


def test_boots_that_the_watchdog_did_not_cause_write_nothing():
    for port in PORTS:
        with RunningBoard(port, watchdog_ms=2000) as board:
            perdure.boot()
            board.chip.reset_counters()
            for cause in "power", "reset", "soft":
                board.restart(cause)
                perdure.boot().run_for(5000)
            assert board.writes() == 0


def test_one_reset_is_counted_once_however_often_boot_is_called():
    with RunningBoard("esp32", watchdog_ms=2000) as board:
        hang(board)
        perdure.boot()
        perdure.boot()
        assert board.crashes()[0]["count"] == 1


def test_a_full_filesystem_stops_neither_the_watchdog_nor_the_app():
    with RunningBoard("rp2", watchdog_ms=2000) as board:
        perdure.boot()
        fill_filesystem()
        hang(board)
        system = perdure.boot()
        obeying(system).tell(lambda _: int("x" * 300))
        assert add(system, 2) == 2
        assert "the crash log cannot be written" in board.printed[-1]


def test_an_unknown_chip_gets_as_long_a_timeout_as_it_can_count():
    with RunningBoard("unknown", watchdog_ms=60_000) as board:
        assert 15_000 < hang(board, after_ms=MINUTE_MS) - MINUTE_MS < 16_384
        perdure.boot()
        assert whats(board) == [RESET]


def test_a_power_cut_while_a_crash_is_written_leaves_the_earlier_ones():
    with SimulatedBoard("rp2", blocks=16) as board:
        CrashLog("/").add("old", "x" * 200, None, 0)
        board.save()
        for operations in range(1, 100):
            board.go_back()
            board.chip.cut_power(operations)
            try:
                CrashLog("/").add("new", ("y" * 200 + "\n") * 6, None, 0)
                break
            except PowerCut:
                board.restart()
            crashes, unreadable = parse(read_file("/perdure-crashes.jsonl"))
            assert [crash["what"] for crash in crashes] in (["old"], ["old", "new"])
            assert unreadable == 0
        assert 5 < operations < 99
