"""What the two processes tell each other, in two files beside the app's copy."""

from typing import Any, Literal, NamedTuple

JOB_FILE = "job.json"
# A line for each record, written as it happens, so that a killed child leaves them all.
REPORT_FILE = "report.jsonl"
APP_FOLDER = "app"
MAIN = "main.py"
STILL_WAITS = "still waits"
# Each stored control of a Home Assistant device counts as an id, with this before its own.
CONTROL_PREFIX = "$control:"

# How a problem relates to the journal:
#   stored    it arose from reading something that the journal holds
#   start     main.py or an actor's start failed, whether or not the journal is why
#   stand-in  it arose from hardware or a network that is not there
#   outdated  an actor passed over its snapshot, and replayed every event
#   later     anything else in the simulated time
Cause = Literal["stored", "start", "stand-in", "outdated", "later"]


class Job(NamedTuple):
    # The highest number of each id that holds anything, and which of them are values.
    highest: dict[str, int]
    values: list[str]
    # By id, the number and the hex of the last event of each class and version.
    samples: dict[str, list[tuple[int, str]]]
    # The kind and name of each value that the source opens by a literal name.
    named_values: list[tuple[str, str]]
    # Modules that the board is known to have.
    board_modules: list[str]
    uses_asyncio: bool
    chip_id: str
    node_name: str | None
    time_ms: int
    seed: int


class Problem(NamedTuple):
    cause: Cause
    subject: str
    what: str
    error: str
    # The app's own, outermost first.
    frames: list[str]


class Recovery(NamedTuple):
    """`before` and `after` are the actor's attributes, as `state.describe` gives them."""

    persistence_id: str
    events: int
    before: dict[str, Any]
    after: dict[str, Any]
    snapshot_fields: list[str] | None
    # None if it takes no snapshots.
    snapshot_version: int | None


class OutboxStart(NamedTuple):
    persistence_id: str
    name: str
    # None if none was saved.
    offset: int | None


class Ending(NamedTuple):
    """`how` follows "main.py" in a sentence, and `frames` say where that was."""

    how: str
    frames: list[str]
    has_opened_journal: bool
    has_booted: bool
    has_run_actors: bool
    is_in_handler: bool


def actor_label(persistence_id: str) -> str:
    return f"the actor {persistence_id!r}"


def outbox_label(persistence_id: str, name: str) -> str:
    return f"the outbox {name!r} of {persistence_id!r}"


def value_label(kind: str, name: str) -> str:
    if name.startswith("$") and ":" in name:  # A timer, a schedule or a control.
        kind, name = name[1:].split(":", 1)
    return f"the {kind} {name!r}"
