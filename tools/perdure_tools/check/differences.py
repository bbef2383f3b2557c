"""Finds what the new code recovers otherwise than the old, or no longer reads."""

from collections.abc import Callable

from perdure_tools.check import states
from perdure_tools.check.child.protocol import actor_label, outbox_label, value_label
from perdure_tools.check.contents import Contents
from perdure_tools.check.findings import Findings, counted, shortened
from perdure_tools.check.problems import not_shared, stops_something
from perdure_tools.check.run import Run
from perdure_tools.journal.ids import listed
from perdure_tools.terminal import masked

_MAX_CHANGES_OF_AN_ACTOR = 5
_MAX_VALUE_LENGTH = 100


def compare_states(
    findings: Findings,
    contents: Contents,
    new: Run,
    old: Run,
    old_again: Callable[[], Run],
    secrets: list[str],
) -> None:
    """`old_again()` is a run at another time, and with other random numbers."""

    def shown(value: object) -> str:
        return shortened(masked(states.as_text(value), secrets), _MAX_VALUE_LENGTH)

    for name in sorted(contents.highest.keys() & old.controls.keys()):
        was, now = old.controls[name], new.controls.get(name, old.controls[name])
        if was != now:
            findings.differences.append(
                f"{value_label('dict', name)} starts as {shown(now)}, since the new code "
                f"does not allow the stored {shown(was)}"
            )
    for name in sorted(
        contents.highest.keys() & old.recoveries.keys() & new.recoveries.keys()
    ):
        label, before, after = (
            actor_label(name),
            old.recoveries[name],
            new.recoveries[name],
        )
        changes = list(states.changes(before, after))
        if changes and (again := old_again().recoveries.get(name)):
            unsteady = {each.path for each in states.changes(before, again)}
            if paths := [each.path for each in changes if each.path in unsteady]:
                findings.notes.append(
                    f"not compared: {listed(paths)} of {label}, which the old code takes "
                    "from the clock or from random numbers"
                )
            changes = [each for each in changes if each.path not in unsteady]
        for path, was, now in changes[:_MAX_CHANGES_OF_AN_ACTOR]:
            findings.differences.append(
                f"{label} recovers {path} as {shown(now)}, and the old code as {shown(was)}"
            )
        if more := len(changes[_MAX_CHANGES_OF_AN_ACTOR:]):
            findings.differences.append(
                f"{label} differs in {counted(more, 'more place')}"
            )
        for field in states.dropped_fields(before, after):
            findings.notes.append(
                f"{label} no longer has {field}, which the old code recovers as "
                + shown(before.after[field])
            )
        if (
            old.homes.get(name) != new.homes.get(name)
            and name in old.homes.keys() & new.homes.keys()
        ):
            findings.differences.append(
                f"{label} moves its home from {old.homes[name]!r} to "
                f"{new.homes[name]!r}, and its events stay behind"
            )


def compare_readers(
    findings: Findings,
    contents: Contents,
    new: Run,
    old: Run | None,
    is_name_gone: Callable[[str], bool],
) -> None:
    """Reports each stored id that the new code does not read.

    Where both versions stop early in the same way, their sources decide: `is_name_gone`.
    """
    # Then an id may be unread only because the app did not get to it.
    has_stopped = any(
        each.cause in ("start", "stand-in") for each in not_shared(new, old)
    )
    failed = {each.subject for each in new.problems if stops_something(each)}
    unread, unreached = [], []
    for name in sorted(contents.highest.keys() - new.ids_read()):
        kind = contents.kinds.get(name)
        label = value_label(kind, name) if kind else actor_label(name)
        labels = {
            actor_label(name),
            *(value_label(k, name) for k in ("counter", "dict", "log")),
        }
        if labels & failed:
            continue
        if not old or name not in {*old.recoveries, *old.values}:
            unread.append(name)
        elif has_stopped or new.is_cut_short and not is_name_gone(name):
            unreached.append(name)
        else:
            findings.differences.append(
                f"{label} is stored, and the new code no longer reads it. Under another "
                "name it starts afresh"
            )
    if unreached:
        findings.is_incomplete = True
        findings.notes.append(
            f"could not be checked: the new code did not get to {listed(unreached)}"
        )
    if unread:
        findings.notes.append(
            f"could not be checked: the journal has {listed(unread)}, which the app did "
            "not read at its start"
        )
    _compare_outboxes(
        findings, contents, new, None if has_stopped or new.is_cut_short else old
    )


def _compare_outboxes(
    findings: Findings, contents: Contents, new: Run, old: Run | None
) -> None:
    gone = {
        key: offset
        for key, offset in (old.outboxes.items() if old else ())
        if key not in new.outboxes and offset is not None
    }
    for key, offset in new.outboxes.items():
        name, label = key[0], outbox_label(*key)
        stored = contents.count_after(name, 0)
        former = next((each for each in gone if each[0] == name), None)
        if offset is None and former:
            sent = stored - contents.count_after(name, gone[former])
            if sent:
                findings.differences.append(
                    f"{label} has no saved offset, and would send again "
                    f"{counted(sent, 'event')} that the outbox {former[1]!r} has sent"
                )
        elif offset is None and stored and not (old and key in old.outboxes):
            findings.notes.append(
                f"{label} has no saved offset, and will send {counted(stored, 'stored event')}"
            )
    for key in sorted(gone.keys() - new.forgotten):
        # A value's outbox holds nothing back, and a retired actor has nothing left.
        if key[0] not in contents.kinds and key[0] not in new.retired:
            findings.notes.append(
                f"{outbox_label(*key)} no longer runs. The journal keeps events for it "
                "until the app calls Outbox.forget"
            )
    failed = {each.subject for each in new.problems if each.cause == "stored"}
    for key in sorted(new.unsent):
        if outbox_label(*key) not in failed:
            left = counted(contents.count_after(key[0], new.reached[key]), "event")
            findings.notes.append(
                f"could not be checked: the destination of {outbox_label(*key)} left "
                f"{left} unconfirmed"
            )
