"""Updates the boards of a fleet: a few first, then more at once, until one goes back."""

import collections
import contextlib
import enum
import math
import threading
import time

from rich.markup import escape
from rich.progress import TaskID

from perdure_tools.errors import CommandError
from perdure_tools.link.progress import progress_bar
from perdure_tools.management.fleet import Fleet
from perdure_tools.management.release import Release
from perdure_tools.management.remote_board import RemoteBoard
from perdure_tools.management.session import Away, Cancelled
from perdure_tools.management.update import Options, Unsafe, Update
from perdure_tools.terminal import complain, printable, remark

MOST_AT_ONCE = 32
# How long a board has to answer before it counts as away.
ANSWER_SECONDS = 10
_POLL_SECONDS = 0.1
_PROGRESS_SECONDS = 5
_NAMES_SHOWN = 5


class Outcome(enum.Enum):
    UPDATED = "updated"
    CURRENT = "had it already"
    FAILED = "failed"
    REFUSED = "refused it"
    AWAY = "away"
    SKIPPED = "left as they were"
    UNDECIDED = "deciding by themselves"


class Rollout:
    """`first` boards are tried at once. Each that has the release then admits one more."""

    def __init__(
        self,
        fleet: Fleet,
        release: Release,
        options: Options,
        first: int = 1,
        wait_s: float | None = None,
        trusts: bool = False,
    ) -> None:
        self._fleet, self._release, self._options = fleet, release, options
        self._first, self._wait_s, self._trusts = first, wait_s, trusts
        self._changed = threading.Condition()
        self._updates: dict[str, Update] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._have_turns: set[str] = set()
        self._is_stopped = False
        self._bars: dict[str, TaskID] = {}
        self._told_at: dict[str, float] = {}
        self._progress = progress_bar()

    def run(self) -> bool:
        """Whether every board has the release."""
        began = time.monotonic()
        self._fleet.discover()
        try:
            with self._progress:
                self._supervise()
        finally:
            with self._changed:
                self._is_stopped = True
                self._changed.notify_all()
                outcomes = {name: self._outcome_of(name) for name in self._updates}
            for name, update in self._updates.items():
                if not update.is_switching or name in self._outcomes:
                    update.board.close()
            self._sum_up(outcomes, time.monotonic() - began)
        return set(outcomes.values()) <= {Outcome.UPDATED, Outcome.CURRENT}

    def take_turn(self, name: str) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_stopped or self._is_turn_of(name))
            if self._is_stopped:
                raise Cancelled
            self._have_turns.add(name)

    def give_turn_back(self, name: str) -> None:
        with self._changed:
            self._have_turns.discard(name)
            if name in self._bars:
                self._progress.remove_task(self._bars.pop(name))
            self._changed.notify_all()

    def tell(self, name: str, text: str) -> None:
        with self._changed:
            remark(f"{name}: {text}")

    def show_progress(self, name: str, done: int, total: int) -> None:
        with self._changed:
            if name not in self._bars:
                self._bars[name] = self._progress.add_task(escape(printable(name)))
            self._progress.update(self._bars[name], completed=done, total=total)
            # Without a terminal there is no bar.
            due = self._told_at.setdefault(name, time.monotonic()) + _PROGRESS_SECONDS
            if self._progress.disable and time.monotonic() > due:
                self._told_at[name] = time.monotonic()
                self.tell(name, f"it has {done / 1024:,.0f} of {total / 1024:,.0f} KiB")

    def _supervise(self) -> None:
        told_at, told = time.monotonic() + ANSWER_SECONDS, list[str]()
        while True:
            for name in self._fleet.members():
                if name not in self._updates and not self._is_stopped:
                    self._start(name)
            with self._changed:
                busy = [n for n in self._updates if n not in self._outcomes]
                absent = [n for n in busy if self._updates[n].board.hello is None]
                if self._is_stopped:
                    busy = [name for name in busy if name in self._have_turns]
                if not busy:
                    return
                if absent == busy and absent != told and time.monotonic() > told_at:
                    if all(map(self._fleet.is_known, absent)) or self._wait_s:
                        told = absent
                        remark(
                            f"waiting for {_some(absent)}, asleep or away. Ctrl-C leaves, "
                            "--via also tries an earlier server, and `perdure doctor "
                            "--forget` gives a board up"
                        )
                self._changed.wait(_POLL_SECONDS)

    def _start(self, name: str) -> None:
        wait_s = self._wait_s
        if wait_s is None:
            wait_s = math.inf if self._fleet.is_known(name) else ANSWER_SECONDS
        board = RemoteBoard(self._fleet, name, self._trusts)
        self._updates[name] = Update(board, self._release, self._options, self)
        threading.Thread(target=self._update, args=[name, wait_s], daemon=True).start()

    def _update(self, name: str, wait_s: float) -> None:
        outcome, lines = Outcome.FAILED, list[str]()
        try:
            is_new = self._updates[name].run(time.monotonic() + wait_s)
            outcome = Outcome.UPDATED if is_new else Outcome.CURRENT
        except Cancelled:
            outcome = self._outcome_of(name)
        except Unsafe as error:
            lines = [f"{name}: {error}", *("  " + line for line in error.details)]
        except CommandError as error:
            outcome = Outcome.AWAY if isinstance(error, Away) else Outcome.REFUSED
            lines = [str(error) if name in str(error) else f"{name}: {error}"]
        finally:
            with self._changed:
                self._outcomes[name] = outcome
                self._is_stopped |= outcome is Outcome.FAILED
                self.give_turn_back(name)
                if outcome is Outcome.UPDATED:
                    self.tell(name, f"runs version {self._release.version}")
                for line in lines:
                    complain(line)

    def _is_turn_of(self, name: str) -> bool:
        proved = sum(
            each in (Outcome.UPDATED, Outcome.CURRENT)
            for each in self._outcomes.values()
        )
        allowed = min(self._first + proved, max(self._first, MOST_AT_ONCE))
        return name in self._have_turns or len(self._have_turns) < allowed

    def _outcome_of(self, name: str) -> Outcome:
        update = self._updates[name]
        unfinished = Outcome.SKIPPED if update.board.hello else Outcome.AWAY
        if update.is_switching:
            unfinished = Outcome.UNDECIDED
        return self._outcomes.get(name, unfinished)

    def _sum_up(self, outcomes: dict[str, Outcome], seconds: float) -> None:
        names = collections.defaultdict(list)
        for name, outcome in outcomes.items():
            names[outcome].append(name)
        parts = [
            f"{len(names[each])} {each.value}"
            + f" ({_some(names[each])})"
            * (each not in (Outcome.UPDATED, Outcome.CURRENT))
            for each in Outcome
            if names[each]
        ]
        sent, received = self._fleet.bytes_sent, self._fleet.bytes_received
        with contextlib.suppress(BrokenPipeError):
            remark(
                f"version {self._release.version}: {', '.join(parts)}; {seconds:.1f} s, "
                f"{sent / 1024:,.1f} KiB sent, {received / 1024:,.1f} received"
            )


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
