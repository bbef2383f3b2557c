from perdure.device import count_pulses, open_store
from perdure.testkit import Rig, SimulatedFlash, VirtualToolbox
from support.checks import raises
from support.simulated_pins import SimulatedChip

PIN = 15


class Flash(SimulatedFlash):
    """`on_write` is called in each write, as a board's callbacks are."""

    on_write = None

    def writeblocks(self, *arguments):
        result = super().writeblocks(*arguments)
        if self.on_write:
            self.on_write()
        return result


class Board(SimulatedChip):
    """A store with no actors."""

    def __init__(self):
        super().__init__(VirtualToolbox(quiet=True))
        self.flash = Flash(12)
        self.store = open_store(self.flash)
        self.store.follow(self._toolbox)
        self.logged = self._toolbox.logged
        self.litres = self.store.counter("litres")
        self.totals = []

    def __exit__(self, *exception):
        self.store.close()
        super().__exit__(*exception)

    def count(self, **options):
        return count_pulses(PIN, self.litres, on_change=self.totals.append, **options)

    def after_a_cut(self):
        return open_store(self.flash).counter("litres").value


def test_a_pulse_after_a_pause_is_on_the_flash_within_a_tenth_of_a_second():
    with Board() as board:
        board.litres.set(500)
        board.count()
        board.hold(PIN, 0, 100, bounces=3)
        assert (board.totals, board.after_a_cut()) == ([501], 501)


def test_fast_pulses_are_written_once_a_second_and_nothing_is_written_without_any():
    with Board() as board:
        pulses = board.count()
        board.pulse(PIN, 50, ms=25)
        assert (board.totals, pulses.pending()) == ([1, 21, 41], 9)
        board.run(600)
        programs = board.flash.programs
        board.run(2000)
        assert [entry.value for entry in board.litres.entries()] == [1, 21, 41, 50]
        assert board.flash.programs == programs


def test_the_app_may_change_the_counter_between_pulses():
    with Board() as board:
        pulses = board.count(batch_ms=60_000)
        board.pulse(PIN, 3)
        board.litres.add(100)
        pulses.flush()
        assert (board.totals, pulses.pending()) == ([1, 103], 0)


def test_a_tick_that_interrupts_a_write_leaves_its_pulses_to_the_next():
    with Board() as board:
        pulses = board.count(batch_ms=0)
        board.flash.on_write = board.tick
        for write in lambda: board.store.log("log").append(1), pulses.flush:
            board.timer.due_ms += 1000
            board.pulse(PIN)
            assert pulses.pending() == 1
            write()
            board.tick()
        assert (board.totals, board.logged, board.after_a_cut()) == ([1, 2], [], 2)
        board.flash.on_write = None


def test_writes_that_fail_are_logged_once_and_lose_no_pulse():
    def refuse(*arguments):
        raise OSError(5)

    with Board() as board:
        board.litres.set(10)
        pulses = board.count()
        works, board.flash.readblocks = board.flash.readblocks, refuse
        board.pulse(PIN, 40)
        assert (pulses.pending(), len(board.logged)) == (40, 1)
        assert board.logged[0].startswith("could not store the pulses of 'litres' yet")
        board.flash.readblocks = works
        board.run(1000)
        assert (board.totals, board.after_a_cut()) == ([50], 50)


def test_a_write_that_raised_but_reached_the_flash_is_not_made_again():
    def interrupt():
        board.flash.on_write = None
        raise KeyboardInterrupt

    with Board() as board:
        board.litres.set(10)
        pulses = board.count(batch_ms=60_000)
        board.pulse(PIN, 3)
        board.flash.on_write = interrupt
        with raises(KeyboardInterrupt):
            pulses.flush()
        assert (board.litres.add(100), pulses.pending()) == (113, 2)
        pulses.flush()
        assert (board.totals, pulses.pending()) == ([11, 113], 0)
        assert board.after_a_cut() == 113


def test_an_error_in_on_change_is_logged_and_the_counting_goes_on():
    with Board() as board:
        count_pulses(PIN, board.litres, batch_ms=0, on_change=lambda total: 1 // 0)
        board.pulse(PIN, 2)
        assert board.litres.value == 2
        assert [line[:28] for line in board.logged] == [
            "on_change of 'litres' failed"
        ] * 2


def test_closing_stores_what_is_pending_and_frees_the_pin_and_the_timer():
    for close_store in False, True:
        with Board() as board:
            pulses = board.count()
            board.pulse(PIN, 3)
            (board.store if close_store else pulses).close()
            board.pulse(PIN)
            pulses.close()
            assert (board.totals, board.after_a_cut()) == ([1, 3], 3)
            assert (board.timer, board.Pin(PIN).handler) == (None, None)


def test_a_close_that_cannot_write_raises_and_the_write_is_made_later():
    def close():
        board.flash.on_write = None
        with raises(RuntimeError, "interrupted the store"):
            pulses.close()

    with Board() as board:
        pulses = board.count()
        board.pulse(PIN, 3)
        board.flash.on_write = close
        board.store.log("log").append(1)
        board.run(1100)
        assert (board.totals, board.timer) == ([1, 3], None)


def test_under_a_system_the_dispatcher_writes_and_a_shutdown_stores_the_rest():
    rig, seen = Rig(flash=SimulatedFlash(12)), []
    with SimulatedChip(rig.toolbox) as chip:
        chip.main = rig.system.run_until_idle
        count_pulses(
            PIN,
            rig.store.counter("litres"),
            on_change=lambda total: seen.append((total, rig.system.is_running)),
        )
        chip.pulse(PIN, 4)
        assert seen == [(1, True)]
        rig.system.shutdown()
        assert (seen[-1][0], chip.timer) == (4, None)
    rig.reboot()
    assert rig.store.counter("litres").value == 4


def test_pulses_are_stored_although_nothing_runs_the_system():
    rig, totals = Rig(), []
    with SimulatedChip(rig.toolbox) as chip:
        count_pulses(PIN, rig.store.counter("litres"), on_change=totals.append)
        chip.pulse(PIN, 2)
        chip.run(500)
        assert totals == [2]
        rig.store.close()


def test_during_a_stuck_handler_pulses_are_stored_and_on_change_waits():
    rig, totals = Rig(), []
    litres = rig.store.counter("litres")

    def stuck(_):
        chip.pulse(PIN, 2)
        chip.run(500)
        assert (litres.value, totals) == (2, [])

    with SimulatedChip(rig.toolbox) as chip:
        count_pulses(PIN, litres, on_change=totals.append)
        rig.system.call_soon(stuck, None)
        rig.system.run_until_idle()
        assert totals == [2]
        rig.store.close()


def test_bad_arguments_are_refused_and_take_no_pin():
    with Board() as board:
        for kind, text, pin, counter, options in (
            (TypeError, "a Pin or its number", "15", board.litres, {}),
            (TypeError, "store.counter(name)", PIN, "litres", {}),
            (TypeError, "store.counter(name)", PIN, board.store.log("log"), {}),
            (
                ValueError,
                "debounce_ms is an int",
                PIN,
                board.litres,
                {"debounce_ms": 0.5},
            ),
            (
                ValueError,
                "debounce_ms is an int",
                PIN,
                board.litres,
                {"debounce_ms": -1},
            ),
            (ValueError, "batch_ms is an int", PIN, board.litres, {"batch_ms": None}),
            (TypeError, "a plain function", PIN, board.litres, {"on_change": 3}),
            (TypeError, "a plain function", PIN, board.litres, {"on_change": awaited}),
        ):
            with raises(kind, text):
                count_pulses(pin, counter, **options)
        assert board.timer is None
        board.count()
        with raises(ValueError, "pin 15 is counted already"):
            board.count()


async def awaited(total):
    pass
