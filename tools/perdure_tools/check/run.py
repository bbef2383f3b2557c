"""Runs one version of an app on a copy of a journal, in a child process."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import perdure
from perdure.device.node_names import NAME_VARIABLE
from perdure.device.storage import JOURNAL_FILE, STATE_FOLDER
from perdure_tools.check.child import start
from perdure_tools.check.child.limits import MAX_SECONDS
from perdure_tools.check.child.protocol import (
    APP_FOLDER,
    JOB_FILE,
    MAIN,
    REPORT_FILE,
    STILL_WAITS,
    Ending,
    Job,
    OutboxStart,
    Problem,
    Recovery,
)
from perdure_tools.check.version import Version

_MAX_REPORT_BYTES = 64 << 20


@dataclass
class Run:
    problems: list[Problem] = field(default_factory=list)
    recoveries: dict[str, Recovery] = field(default_factory=dict)
    # The ids whose recovery began, whether or not it ended.
    attempted: set[str] = field(default_factory=set)
    # The kind of each value that was opened.
    values: dict[str, str] = field(default_factory=dict)
    # The value with which each Home Assistant control starts.
    controls: dict[str, object] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    # The home of each virtual actor, by its id.
    homes: dict[str, str] = field(default_factory=dict)
    # These four go by an outbox's id and name: its saved offset, its offset at the end,
    # whether its destination left some of the backlog, and whether the app forgot it.
    outboxes: dict[tuple[str, str], int | None] = field(default_factory=dict)
    reached: dict[tuple[str, str], int] = field(default_factory=dict)
    unsent: set[tuple[str, str]] = field(default_factory=set)
    forgotten: set[tuple[str, str]] = field(default_factory=set)
    # The version of each registered class, by its name.
    classes: dict[str, int] = field(default_factory=dict)
    has_opened_journal: bool = False
    uses_jetstream: bool = False
    # main.py did not get as far as it would on a board.
    is_cut_short: bool = False
    # As the run has left it.
    journal: bytes = b""

    def ids_read(self) -> set[str]:
        return {*self.attempted, *self.values, *self.retired}


def run_app(version: Version, journal: bytes, job: Job) -> Run:
    """Without a `journal`, the app makes a new one."""
    with tempfile.TemporaryDirectory(
        prefix="perdure-check-", ignore_cleanup_errors=True
    ) as name:
        folder = Path(name)
        copy = folder / APP_FOLDER / STATE_FOLDER / JOURNAL_FILE
        write_files(folder / APP_FOLDER, version.files)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if journal:
            copy.write_bytes(journal)
        (folder / JOB_FILE).write_text(json.dumps(job), "utf-8")
        status = _run_child(folder, job.seed)
        run = _read_report(folder / REPORT_FILE, version, status)
        run.journal = copy.read_bytes() if copy.is_file() else b""
        return run


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Leaves out any whose name, which may come from a board, leads elsewhere."""
    for name, data in files.items():
        path = (folder / name).resolve()
        if folder.resolve() in path.parents:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


def _run_child(folder: Path, seed: int) -> str:
    """Returns how it ended."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == "PYTHONHOME" or not name.startswith(("PYTHON", NAME_VARIABLE))
    }
    environment |= {"PYTHONHASHSEED": str(seed), "TZ": "UTC0"}
    # -S and -P keep the laptop's packages off the app's path.
    command = [sys.executable, "-S", "-P", "-X", "utf8", start.__file__]
    try:
        done = subprocess.run(
            [*command, os.path.dirname(os.path.abspath(perdure.__file__))],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=MAX_SECONDS + 5,
        )
    except subprocess.TimeoutExpired:
        return f"it was stopped after {MAX_SECONDS} s"
    return f"its process ended with status {done.returncode}"


def _read_report(path: Path, version: Version, status: str) -> Run:
    run, marks = Run(), {}
    for kind, record in _records(path):
        match kind:
            case "problem":
                run.problems.append(Problem(*record))
            case "recovering":
                run.attempted.add(record)
            case "recovery":
                recovery = Recovery(*record)
                run.recoveries[recovery.persistence_id] = recovery
            case "value":
                run.values.update([record])
            case "control":
                run.controls.update([record])
            case "home":
                run.homes.update([record])
            case "retired":
                run.retired.add(record)
            case "outbox":
                outbox = OutboxStart(*record)
                run.outboxes[outbox.persistence_id, outbox.name] = outbox.offset
            case "reached":
                name, own_name, offset = record
                run.reached[name, own_name] = offset
            case "unsent":
                run.unsent.add(tuple(record))
            case "forgotten":
                run.forgotten.add(tuple(record))
            case _:
                marks[kind] = record
    run.classes = marks.get("classes", {})
    run.has_opened_journal = "opened" in marks
    run.uses_jetstream = "jetstream" in marks
    run.is_cut_short = "cut short" in marks
    if not run.is_cut_short and (problem := _early_end(marks, version, status)):
        run.problems.append(problem)
        run.is_cut_short = True
    return run


def _early_end(marks: dict[str, Any], version: Version, status: str) -> Problem | None:
    """An end without an error, before the app has got to its actors or values."""
    if "done" not in marks:
        return Problem("start", "the app", "does not run to its end", status, [])
    end = Ending(*marks["ending"])
    if version.calls_boot() and not end.has_booted:
        when = "before it calls boot()"
    elif not (end.has_opened_journal or end.has_booted):
        when = "before it opens the journal"
    elif end.how == STILL_WAITS and end.has_booted and not end.has_run_actors:
        when = "before it runs its actors"
    elif end.how == STILL_WAITS and end.is_in_handler:
        when = "in an actor's handler"
    else:
        return None
    return Problem("start", MAIN, f"{end.how} {when}", "", end.frames)


def _records(path: Path) -> list[Any]:
    if not path.is_file():
        return []
    with path.open("rb") as file:
        # The last line is empty, or was cut.
        return [json.loads(x) for x in file.read(_MAX_REPORT_BYTES).split(b"\n")[:-1]]
