"""The times of a log's entries through real sleeps, on simulated RP2 and ESP32 chips.

Each entry's value is the true time at which it was stored.
"""

import perdure
from perdure import Actor
from perdure.device import DutyCycle, deep_sleep, set_clock, timestamp_ms
from perdure.persistence import Outbox
from perdure.testkit.nor_flash import SimulatedFlash
from support.battery_board import BatteryBoard
from support.checks import raises
from support.simulated_lan import WIFI
from support.simulated_ports import PORTS

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
ROUTER = WIFI["ssid"], WIFI["password"]


def log_time(board):
    board.pass_time(137)
    perdure.open_store().log("soil").append(board.true_ms())


def errors_ms():
    entries = perdure.open_store().log("soil").entries()
    return [each.time_ms and each.time_ms - each.value for each in entries]


def logger(board, period_ms=6 * HOUR_MS, before=None, after=None, radio_every=4):
    def main():
        with DutyCycle(period_ms, radio_every=radio_every) as cycle:
            if before:
                before(cycle)
            log_time(board)
            if after:
                after(cycle)
            elif cycle.has_radio:
                perdure.boot()

    return main


def uploader(received):
    class Receiver(Actor):
        def receive(self, event):
            received.append(event.time_ms and event.time_ms - event.payload)
            self.reply(event.confirmation())

    def upload(cycle):
        if cycle.has_radio:
            system = perdure.boot()
            receiver = system.spawn(Receiver)
            system.spawn(lambda: Outbox("soil", receiver))

    return upload


def test_days_of_readings_get_their_times_from_the_first_answer_and_keep_them():
    for port in PORTS:
        for before in None, lambda _: perdure.boot():
            with BatteryBoard(port) as board:
                main = logger(board, DAY_MS, before, before and bool, 7)
                board.radio.router = None
                board.wake(main, 14)
                board.radio.router = ROUTER
                board.wake(main, 3)
                board.restart("power")
                assert errors_ms() == [0] * 17


def test_readings_from_before_a_power_cut_have_no_time_and_never_a_wrong_one():
    for port in PORTS:
        with BatteryBoard(port) as board:
            board.radio.router = None
            board.wake(logger(board), 2)
            board.pass_time(DAY_MS)
            board.restart("power")
            board.wake(logger(board), 4)
            board.radio.router = ROUTER
            board.wake(logger(board))
            assert errors_ms() == [None] * 2 + [0] * 5


def test_the_times_hold_through_wakes_that_fail_before_the_store_is_opened_or_hang():
    def before(_):
        if len(board.wakes) in (3, 9):
            raise OSError("no sensor")

    def after(cycle):
        if len(board.wakes) in (1, 7):
            board.hang_in_c()
        if len(board.wakes) == 4:
            board.pass_time(HOUR_MS)
        if len(board.wakes) == 6:
            set_clock(perdure.open_store(), board.true_ms())
            board.pass_time(1000)

    for port in PORTS:
        with BatteryBoard(port, wifi=None) as board:
            board.wake(logger(board, before=before, after=after), 10)
            assert errors_ms() == [0] * 5


def test_readings_get_their_times_in_a_wake_that_does_not_open_the_store():
    def only_boot():
        with DutyCycle(HOUR_MS):
            perdure.boot()

    for port in PORTS:
        with BatteryBoard(port) as board:
            board.wake(logger(board, after=bool, radio_every=1), 2)
            board.wake(only_boot)
            assert errors_ms() == [0] * 2


def test_an_outbox_holds_its_backlog_until_the_time_has_come():
    for port in PORTS:
        with BatteryBoard(port) as board:
            received = []
            board.wake(logger(board, after=bool), 4)
            board.wake(logger(board, after=uploader(received)), 5)
            assert received == [0] * 9


def test_where_no_time_server_answers_the_backlog_goes_all_the_same():
    # The second budget is over before the last try.
    for budget_ms in 10_000, 4000:
        with BatteryBoard("rp2", wifi=dict(WIFI, wake_budget_ms=budget_ms)) as board:
            board.answer, received = lambda *_: [], []
            board.wake(logger(board, after=uploader(received)), 5)
            assert received == [None] * 5


def test_a_store_sleeps_without_a_system_and_its_readings_get_their_times():
    def main():
        log_time(board)
        deep_sleep(perdure.open_store(), 20 * DAY_MS)

    for port in PORTS:
        with BatteryBoard(port) as board:
            assert board.wake(main, 3) == ["sleep"] * 3
            log_time(board)
            board.until_reset(deep_sleep, perdure.boot(), 1000)
            board.wake(main, 2)
            assert errors_ms() == [0] * 6


def test_the_store_of_a_system_shuts_that_system_down_first():
    with BatteryBoard("esp32") as board:
        system = perdure.boot()
        log_time(board)
        board.until_reset(deep_sleep, system.store, 1000)
        assert board.radio.was_off_at_reset and errors_ms() == [0]


def test_a_store_on_another_device_does_not_lend_its_era_to_the_boards_own():
    def main():
        board.pass_time(5000)
        other = perdure.open_store(SimulatedFlash(16))
        other.log("other").append(1)
        deep_sleep(other, HOUR_MS)

    with BatteryBoard("rp2") as board:
        log_time(board)
        board.until_reset(deep_sleep, perdure.open_store(), HOUR_MS)
        board.wake(main)
        set_clock(perdure.open_store(), board.true_ms())
        assert errors_ms() == [0]


def test_ctrl_c_in_an_rp2s_sleep_leaves_its_clock_right():
    with BatteryBoard("rp2") as board:
        store = perdure.open_store()
        set_clock(store, board.true_ms())
        board.ctrl_c_at_ms = 2 * HOUR_MS + 1000
        with raises(KeyboardInterrupt):
            deep_sleep(store, 3 * HOUR_MS)
        assert timestamp_ms(store) == board.true_ms()


def test_a_store_that_is_first_used_after_the_answer_still_dates_earlier_entries():
    def main():
        system = perdure.boot()
        system.run_for(8000)
        log_time(board)
        deep_sleep(system, HOUR_MS)

    for port in PORTS:
        with BatteryBoard(port) as board:
            board.radio.router = None
            board.wake(main, 2)
            board.radio.router = ROUTER
            board.wake(main)
            board.restart("power")
            assert errors_ms() == [0] * 3
