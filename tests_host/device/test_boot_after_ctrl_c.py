"""Raises Ctrl-C on each line that a running system executes, then calls boot()
again."""

import linecache
import sys
import time
from pathlib import Path

import pytest

import perdure
import perdure.device
from perdure.device import local_flash, startup
from perdure.persistence import PersistentActor
from perdure.testkit.nor_flash import SimulatedFlash
from perdure.toolbox import Toolbox

LIBRARY = str(Path(perdure.__file__).parent)
# These neither call nor jump, so no interpreter raises there.
SAFE = ("try:", "self._busy = False")


class Counter(PersistentActor):
    persistence_id = "counter"
    snapshot_fields = ("total",)
    total = acknowledged = 0

    def receive_command(self, command):
        if command == "add":
            self.persist(1, self.added)
        elif command == "total?":
            self.reply(self.total)

    def receive_recover(self, amount):
        self.total += amount

    def added(self, amount):
        self.total += amount
        Counter.acknowledged = self.total


class Striker:
    """Raises KeyboardInterrupt at the first (file, line, caller) not in `struck`."""

    place = None

    def __init__(self, struck):
        self.struck = struck

    def __call__(self, frame, event, argument):
        path, line = frame.f_code.co_filename, frame.f_lineno
        if not path.startswith(LIBRARY) or "/flash/" in path or "codec" in path:
            return None  # tests_host/flash interrupts the flash log's own lines.
        place = path, line, frame.f_back.f_code.co_name
        if event == "line" and place not in self.struck:
            if linecache.getline(path, line).strip() not in SAFE:
                self.place = place
                self.struck.add(place)
                raise KeyboardInterrupt
        return self


class VirtualBoard:
    """Gives boot() a simulated flash, and a clock that moves with each reading."""

    flash = None
    now_us = 0

    def ticks_ms(self):
        self.now_us += 400
        return self.now_us // 1000

    def sleep(self, ms, has_work):
        self.now_us += 0 if has_work() else ms * 1000


@pytest.fixture
def board(monkeypatch, tmp_path):
    board = VirtualBoard()
    monkeypatch.setitem(sys.modules, "virtual_board", board)
    monkeypatch.setattr(time, "ticks_ms", board.ticks_ms, raising=False)
    monkeypatch.setattr(Toolbox, "sleep", board.sleep)
    monkeypatch.setattr(Toolbox, "log", lambda *arguments: None)
    for name in "_system", "_stores":
        monkeypatch.setattr(startup, name, None)
    for name in "_system", "_region", "_engine":
        monkeypatch.setattr(local_flash, name, None)
    monkeypatch.setattr("perdure.device.storage.app_folder", lambda: f"{tmp_path}/")
    return board


def total_of(system):
    answer = system.spawn(Counter).ask("total?")
    system.run_until_idle()
    return answer.poll()


def test_boot_neither_stalls_nor_fails_and_nothing_acknowledged_is_lost(board):
    struck = set()
    while True:
        board.region = SimulatedFlash(6)
        Counter.acknowledged, startup._system = 0, None
        local_flash.close()
        system, closed = perdure.boot(), []
        system.on_shutdown(lambda closed=closed: closed.append(True))
        counter = system.spawn(Counter)
        counter.tell("add")
        counter.tell("add")
        striker, tracer = Striker(struck), sys.gettrace()
        sys.settrace(striker)
        try:
            system.run_for(200)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        if striker.place is None:
            break
        began_us = board.now_us
        system = perdure.boot()
        assert board.now_us - began_us < 1_100_000, striker.place
        assert closed == [True], striker.place
        assert Counter.acknowledged <= total_of(system) <= 2, striker.place
    assert len(struck) > 500


def test_a_deep_sleep_that_ctrl_c_interrupted_does_not_follow_the_next_boot(
    board, monkeypatch
):
    class Interrupted(perdure.Actor):
        def receive(self, message):
            perdure.device.deep_sleep(self.system, 1000)
            raise KeyboardInterrupt

    sleeps = []
    board.deepsleep = sleeps.append
    monkeypatch.setitem(sys.modules, "machine", board)
    board.region = SimulatedFlash(6)
    system = perdure.boot()
    system.spawn(Interrupted).tell("sleep")
    with pytest.raises(KeyboardInterrupt):
        system.run_forever()
    perdure.device.deep_sleep(perdure.boot(), 2000)
    assert sleeps == [2000]
