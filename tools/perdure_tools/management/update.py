"""Updates one board: checks, stages, switches, and learns how its trial has ended."""

import contextlib
import posixpath
import secrets
import time
from dataclasses import dataclass
from typing import Protocol

from perdure.management import protocol
from perdure.management.protocol import FINISHER, KEPT, ON_TRIAL, STAGED_MAP, STAGING
from perdure_tools.check import check_update
from perdure_tools.deploy.install import keep_crashes_readable, summary
from perdure_tools.deploy.inventory import INVENTORY
from perdure_tools.deploy.log import Log
from perdure_tools.deploy.maps import MAP_PATHS
from perdure_tools.deploy.plan import Plan, make_plan
from perdure_tools.deploy.preflight import settings_on
from perdure_tools.deploy.switch import staged_for_trial
from perdure_tools.errors import CommandError
from perdure_tools.link.board_link import digest_of
from perdure_tools.management import rollback, staging
from perdure_tools.management.fleet import Hello
from perdure_tools.management.journal_copy import copy_journal
from perdure_tools.management.release import Release, by_digest, subject_on
from perdure_tools.management.remote_board import RemoteBoard
from perdure_tools.management.session import Away, NoHeap, Refused, SessionLost

# After the trial's own time. An old version that is broken needs three resets by the
# watchdog before it answers from safe mode.
_RETURN_SECONDS = 300
_RIVAL_POLL_SECONDS = 1
_TWO_AT_ONCE = "another update is under way, and two cannot run at once"


@dataclass(frozen=True)
class Options:
    trial_ms: int = 90_000
    ignores_errors: bool = False
    checks: bool = True
    accepts_changes: bool = False
    in_safe_mode: bool = False


class Unsafe(CommandError):
    """The release is at fault, or may be, so no other board should get it.

    `details` are lines that are ready to be shown.
    """

    def __init__(self, text: str, details: list[str]) -> None:
        super().__init__(text)
        self.details = details


class Supervisor(Protocol):
    """What an update needs of the rollout that it is part of."""

    def take_turn(self, name: str) -> None:
        """Returns once this board may be changed. Raises `Cancelled` if none may."""

    def give_turn_back(self, name: str) -> None: ...

    def tell(self, name: str, text: str) -> None: ...

    def show_progress(self, name: str, done: int, total: int) -> None: ...


class Update:
    # Whether the board may have been told to switch.
    is_switching = False

    def __init__(
        self,
        board: RemoteBoard,
        release: Release,
        options: Options,
        supervisor: Supervisor,
    ) -> None:
        self.board, self._release, self._options = board, release, options
        self._supervisor = supervisor
        self._attempt = secrets.token_hex(4)
        self._is_checked = not options.checks
        self._map: dict[str, bytes] = {}
        self._log = Log()
        self._log.hide(release.app.secrets())

    def run(self, deadline: float) -> bool:
        """False if the board had the release already. It must first answer by then."""
        board = self.board
        try:
            while True:
                board.connect(deadline, self._options.in_safe_mode, self._refuse_rival)
                try:
                    if (plan := self._stage()) is None:
                        return False
                except SessionLost:
                    self._supervisor.give_turn_back(board.name)
                    self._tell("the link is lost; the update goes on when it is back")
                    deadline = max(deadline, time.monotonic() + _RETURN_SECONDS)
                    continue
                if self._switch_and_wait(plan):
                    # Else the next deploy sends it. This laptop has it meanwhile.
                    with contextlib.suppress(SessionLost, CommandError):
                        if self._map and board.ask(protocol.CLAIM) is None:
                            self._send_map()
                    return True
        finally:
            board.leave()

    def _refuse_rival(self, hello: Hello) -> bool:
        if hello.standing == ON_TRIAL:
            raise CommandError(_TWO_AT_ONCE)
        return True

    def _stage(self) -> Plan | None:
        board, release, options = self.board, self._release, self._options
        self._claim()
        with board.kept_alive(protocol.CLAIM):
            files = release.files_for(board)
            plan = make_plan(board, files, release.overwrite)
            self._map = _hold_map_back(plan)
            if not (plan.send or plan.remove):
                self._send_map()
                return None
            self._log.decode_with(files)
            self._log.hide(list(settings_on(board, files).secret_texts))
            self._supervisor.take_turn(board.name)
            if not self._is_checked:
                self._check(files)
                self._is_checked = True
            keep_crashes_readable(board, plan, board.crash_log)
            heading = rollback.heading(self._attempt, release.version)
            wanted = staged_for_trial(
                board, plan, options.trial_ms, options.ignores_errors, heading
            )
            staging.stage(board, wanted, self._show_progress)
            # Another board may have gone back meanwhile.
            self._supervisor.take_turn(board.name)
        for line in summary(plan, files):
            self._tell(line)
        return plan

    def _send_map(self) -> None:
        for path, data in self._map.items():
            self._tell("it takes the library's map, which decodes its tracebacks")
            staging.stage(self.board, {STAGED_MAP: data}, self._show_progress)
            # If the answer was lost, the repeated request finds nothing to move.
            with contextlib.suppress(Refused):
                self.board.ask(protocol.PLACE_MAP, path.startswith("lib/"))
        staging.clear(self.board)

    def _claim(self) -> None:
        """A rival that has fallen silent loses its claim, and one that has not keeps it."""
        earlier_ms = -1
        while (silent_ms := self.board.ask(protocol.CLAIM)) is not None:
            if silent_ms < earlier_ms + 500 and earlier_ms >= 0:
                raise CommandError(_TWO_AT_ONCE)
            earlier_ms = silent_ms
            time.sleep(_RIVAL_POLL_SECONDS)

    def _check(self, files: dict[str, bytes]) -> None:
        board, app = self.board, self._release.app
        if (image := copy_journal(board, with_crashes=False)) is None:
            return self._tell("it has no journal on its flash, so nothing is replayed")
        fetched = self._release.fetched
        fetched.update(by_digest(files))
        found = check_update(app.files, subject_on(board, image, fetched))
        if found.failures:
            text = "the new code fails on its journal, so nothing was sent"
            raise Unsafe(text, self._lines_of(*found.failures))
        if found.differences and not self._options.accepts_changes:
            text = (
                "the new code recovers another state from its journal, so nothing was "
                "sent. If that is meant, add --accept-changes"
            )
            raise Unsafe(text, self._lines_of(*found.differences))
        if found.is_incomplete and not self._options.accepts_changes:
            text = (
                "the check could not be finished, so nothing was sent. If the cause is "
                "only that the laptop lacks the hardware, add --accept-changes"
            )
            raise Unsafe(text, self._lines_of(*found.notes))
        warnings = [f"no way back: {line}" for line in found.irreversible]
        for line in self._lines_of(
            found.summary, *found.differences, *warnings, *found.notes
        ):
            self._tell(line)

    def _switch_and_wait(self, plan: Plan) -> bool:
        """False if the request never reached the board."""
        board, before = self.board, self.board.boot_id
        self.is_switching = True
        try:
            board.restart_with(protocol.SWITCH)
            self._tell("it restarts, and tries the new version")
        except SessionLost:
            before = b""  # So any boot may answer.
        deadline = time.monotonic() + self._options.trial_ms / 1000 + _RETURN_SECONDS

        def is_decided(hello: Hello) -> bool:
            return hello.boot_id != before and hello.standing != ON_TRIAL

        try:
            while True:
                hello = board.await_hello(deadline, is_decided)
                is_kept = hello.standing == KEPT and hello.boot_id != board.boot_id
                if is_kept and self._options.in_safe_mode:
                    return True
                with contextlib.suppress(SessionLost):
                    try:
                        board.connect(deadline, self._options.in_safe_mode, is_decided)
                        return self._has_new_files(plan)
                    except NoHeap as error:
                        if not is_kept:
                            raise Unsafe("it went back", [str(error)])
                        self._tell(f"warning: {error}")
                        return True
        except Away:
            raise Unsafe(
                "it has not come back. It will have the whole old version or the whole "
                "new one; see `perdure doctor --to`",
                [],
            )

    def _has_new_files(self, plan: Plan) -> bool:
        board, root = self.board, self.board.facts.root
        record = rollback.last_rollback(board)
        if record and record.attempt == self._attempt:
            raise Unsafe(
                "it went back to the old version", self._lines_of(record.reason)
            )
        if FINISHER in (board.entries(root + STAGING) or ()):
            self.is_switching = False
            return False
        for name in [INVENTORY] if INVENTORY in plan.send else list(plan.send)[:1]:
            if digest_of(board.read_if_there(name, 1 << 20)) != digest_of(
                plan.send[name]
            ):
                raise Unsafe("it went back, and had no room to note why", [])
        return True

    def _lines_of(self, *texts: str) -> list[str]:
        return [self._log.readable(line) for text in texts for line in text.split("\n")]

    def _tell(self, text: str) -> None:
        self._supervisor.tell(self.board.name, text)

    def _show_progress(self, done: int, total: int) -> None:
        self._supervisor.show_progress(self.board.name, done, total)


def _hold_map_back(plan: Plan) -> dict[str, bytes]:
    """Takes the library's map out of the plan, to be sent once the old library has gone.
    A Pico W has room for two libraries, but not with both of their maps."""
    for path in MAP_PATHS:
        if path in plan.send and plan.seen.get(posixpath.dirname(path)):
            plan.remove.extend([path] * (path in plan.seen))
            return {path: plan.send.pop(path)}
    return {}
