"""An update or a rollback with one fault in it, and what must hold afterwards."""

import random
import re
import threading

from dev.managed_site import APP
from perdure.testkit.nor_flash import TEARS
from perdure_tools.background import in_background
from perdure_tools.board import VirtualBoard
from perdure_tools.management import session
from perdure_tools.management.fleet import Fleet
from support.managed import app_files, command, running

# The boots of an update, in each of which the board's flash operations are counted.
STAGING, SWITCH, TRIAL, ROLLBACK = range(4)

_OLD = APP | {"boot.py": "said = 'old'", "dropped/helper.py": "", "word.txt": "old"}
_NEW = {"boot.py": "said = 'new'", "added/deep/helper.py": "", "word.txt": "new"}


class Sweep:
    """Each run starts from the same flash. A `broken` update ends in a rollback."""

    def __init__(self, new_site, kind, capsys, monkeypatch, broken, wifi=False):
        self.site = site = new_site(_OLD, kind, **{} if wifi else {"wifi": None})
        self.board = board = running(site, heap_kib=176 if wifi else 160)
        self._capsys, self._patch, self._broken = capsys, monkeypatch, broken
        board.cut_power()
        self._flash, self._old = board.flash_path.read_bytes(), app_files(board)
        (site.app / "dropped/helper.py").unlink()
        site.write(_NEW)
        site.edit("version 1", "version 2")
        site.edit('"litres"', '"Liter"', "units.py")
        if broken:
            # After it has stored something, which the old version must then have.
            fail = "print('stored', litres.add(1))\n1 / 0"
            site.edit("system.run_forever()", fail)
        monkeypatch.setattr(session, "_FIRST_RETRY_SECONDS", 0.5)
        self._new = None
        assert self._run() == ("old" if broken else "new")

    def cut(self, boot, operation):
        """The version afterwards, or None if that boot has fewer operations."""
        chance, start = random.Random(f"{boot} {operation}"), VirtualBoard._start
        starts, cuts = [], []

        def start_armed(board, *arguments):
            # Half of the cuts are followed by another, early in the next boot.
            is_again = len(cuts) == 1 and cuts[0] == len(starts) and operation % 2
            count = (
                chance.randint(1, 6) if is_again else operation * (len(starts) == boot)
            )
            board._operations_until_cut, board._tear = count, chance.choice(TEARS)
            starts.append(count)
            return start(board, *arguments)

        def restore_power(done):
            while not done.is_set():
                if self.board.wait_until_off(0.05):
                    assert "flash" in self.board.why_off, self.board.why_off
                    cuts.append(len(starts))
                    self.board.power_on()

        with self._patch.context() as patch:
            patch.setattr(VirtualBoard, "_start", start_armed)
            version = self._run(restore_power)
        return version if cuts else None

    def drop(self, number):
        """The version afterwards, or None if the update has fewer messages."""
        seen, lock = [], threading.Lock()

        def lossy(original):
            def carry(*arguments):
                with lock:
                    seen.append(None)
                    is_lost = len(seen) == number
                if not is_lost:
                    return original(*arguments)
                threading.Thread(target=break_link).start()

            return carry

        def break_link():
            self.board.set_wifi(False)
            # Every third outage outlasts the board's session.
            self.board.advance(1500 if number % 3 else 25_000)
            self.board.set_wifi(True)
            self.board.advance(2000 if number % 3 else 8000)

        with self._patch.context() as patch:
            patch.setattr(Fleet, "send", lossy(Fleet.send))
            patch.setattr(Fleet, "_receive", lossy(Fleet._receive))
            version = self._run(before_checks=patch.undo)
        return version if len(seen) >= number else None

    def _run(self, watcher=lambda done: None, before_checks=lambda: None):
        board, site = self.board, self.site
        board.cut_power()
        with open(board.flash_path, "r+b") as flash:
            flash.write(self._flash)
        self._stored()
        board.power_on()
        with in_background(watcher), in_background(self._pulse):
            options = "--to", "north", "--no-check", "--wait", 30
            outcome = command(self._capsys, site, "deploy", *options)
            before_checks()
            board.cut_power_in_flash(0xFFFF)
        board.power_on()

        acknowledged = self._stored()
        exported = command(self._capsys, site, "export", "--to", "north", "--wait", 30)
        assert exported.status == 0, exported
        rows = [line.split(",") for line in exported.out.split()[1:]]
        assert [int(row[0]) for row in rows] == [*range(1, len(rows) + 1)]
        assert acknowledged <= {int(row[2]) for row in rows}

        files = app_files(board)
        if self._new is None and not self._broken:
            self._new = files
        differing = sorted({name for name, _ in files.items() ^ self._old.items()})
        assert files in (self._old, self._new), f"a mixture: {differing}"
        version = "old" if files == self._old else "new"
        assert outcome.status == (version == "old"), outcome
        assert version == "new" or "it went back" in outcome.err, outcome
        return version

    def _pulse(self, done):
        while not done.wait(0.7):
            self.board.pulse(15)

    def _stored(self):
        """The totals that the board has acknowledged since the last call."""
        lines = iter(lambda: self.board.read_line(0), None)
        return {int(found[1]) for x in lines if (found := re.match(r"stored (\d+)", x))}
