"""`check_update`: which runs a check makes, and its summary."""

import functools
import time
from collections.abc import Mapping

from perdure.persistence.values import MAX_SEQUENCE_NR
from perdure_tools.check.child.protocol import Job
from perdure_tools.check.contents import Contents, read_contents
from perdure_tools.check.differences import compare_readers, compare_states
from perdure_tools.check.findings import Findings, counted, joined
from perdure_tools.check.problems import judge_problems
from perdure_tools.check.rollback import obstacles
from perdure_tools.check.run import Run, run_app
from perdure_tools.check.subject import Subject
from perdure_tools.check.version import Version
from perdure_tools.errors import CommandError

_ANY_CHIP_ID = "e660000000000000"
# Odd in every unit, so that whatever is derived from the time changes.
_ANOTHER_TIME_MS = ((400 * 24 + 7) * 60 + 11) * 60_000 + 13_017


def check_update(new_files: Mapping[str, bytes], subject: Subject) -> Findings:
    """`new_files` are an `App.files`. Several threads may call this at once."""
    findings = Findings(name=subject.name)
    new = Version(new_files)
    old = None
    if subject.old_files is not None:
        old = Version(subject.old_files).completed_from(new)
        if old.has_same_code(new):
            findings.summary = (
                "the code and settings are unchanged, so nothing is replayed"
            )
            return findings
    secrets = new.secrets() + (old.secrets() if old else [])
    try:
        contents = read_contents(subject.image)
        _replay(findings, subject, contents, new, old, secrets)
    except (CommandError, OSError) as error:
        findings.notes.append(f"could not be checked: {error}")
        findings.summary, findings.is_incomplete = "nothing could be replayed", True
    findings.mask(secrets)
    return findings


def _replay(
    findings: Findings,
    subject: Subject,
    contents: Contents,
    new: Version,
    old: Version | None,
    secrets: list[str],
) -> None:
    if contents.damage:
        first, *others = contents.damage
        more = f" (and {len(others)} more)" if others else ""
        findings.is_incomplete = True
        findings.notes.append(
            f"the journal is damaged: {str(first).removesuffix('.')}{more}. "
            "`perdure repair` salvages the rest"
        )
    journal, time_ms = subject.image.data, time.time_ns() // 1_000_000
    job = _job(subject, contents, new, old, time_ms)
    new_run, old_run = run_app(new, journal, job), None
    if old:
        old_job = _job(subject, contents, old, old, time_ms)
        old_run = run_app(old, journal, old_job)
        other_job = old_job._replace(time_ms=time_ms + _ANOTHER_TIME_MS, seed=2)
        again = functools.cache(lambda: run_app(old, journal, other_job))
        compare_states(findings, contents, new_run, old_run, again, secrets)
    blank_job = job._replace(highest={}, samples={})
    on_blank = functools.cache(lambda: run_app(new, b"", blank_job))
    judge_problems(findings, new_run, old_run, on_blank)

    def is_name_gone(name: str) -> bool:
        return bool(old and old.quotes(name) and not new.quotes(name))

    compare_readers(findings, contents, new_run, old_run, is_name_gone)
    if old and old_run and not findings.failures:
        back = None
        if new_run.journal != journal:
            back = run_app(old, new_run.journal, _job_after(old_job, old_run))
        findings.irreversible += obstacles(new_run, old_run, back)
    if new_run.uses_jetstream:
        findings.notes.append(
            "could not be checked: the actors' journal is on JetStream, which is not "
            "replayed"
        )
    if not old:
        findings.notes.append(
            "the old code is not known, so no state was compared, and no rollback tried"
        )
    findings.summary = _summary(findings, contents, new_run, old_run)
    if new_run.is_cut_short and not (findings.failures or findings.differences):
        findings.summary += "; the app stopped early, on the laptop's stand-in hardware"


def _job(
    subject: Subject,
    contents: Contents,
    version: Version,
    old: Version | None,
    time_ms: int,
) -> Job:
    chip_id = subject.chip_id.hex() if subject.chip_id else contents.chip_id()
    is_renamed = old and old.node_name() != version.node_name()
    # The old code ran on the board, so the board has what that imports.
    modules = version.compiled_modules() | (old.foreign_modules() if old else set())
    return Job(
        highest=contents.highest,
        values=list(contents.kinds),
        samples=contents.samples,
        named_values=version.named_values(),
        board_modules=sorted(modules),
        uses_asyncio=version.uses_asyncio(),
        chip_id=chip_id or _ANY_CHIP_ID,
        node_name=None if is_renamed else subject.node_name,
        time_ms=time_ms,
        seed=1,
    )


def _job_after(job: Job, run: Run) -> Job:
    """For the same code on a later journal, in which its ids may have any events."""
    highest = dict.fromkeys(run.ids_read(), MAX_SEQUENCE_NR)
    return job._replace(highest=highest, time_ms=job.time_ms + 60_000, seed=3)


def _summary(findings: Findings, contents: Contents, new: Run, old: Run | None) -> str:
    wrong = {"failure": findings.failures, "difference": findings.differences}
    if any(wrong.values()):
        return joined([counted(len(x), noun) for noun, x in wrong.items() if x])
    if not contents.highest and not contents.damage:
        return "the journal is empty, so there is nothing to replay"
    actors = contents.highest.keys() & new.recoveries.keys()
    counts = {
        "actor": len(actors),
        "outbox": sum(name in contents.highest for name, _ in new.outboxes),
        "value": len(contents.highest.keys() & new.values.keys()),
    }
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    if not parts:
        retired = counted(len(new.retired), "actor")
        return (
            f"the new code retires {retired}"
            if new.retired
            else "nothing could be replayed"
        )
    events = sum(new.recoveries[name].events for name in actors)
    for key, reached in new.reached.items():
        backlog = contents.count_after(key[0], new.outboxes[key] or 0)
        events += max(0, backlog - contents.count_after(key[0], reached))
    is_compared = old and actors <= old.recoveries.keys()
    return (
        joined(parts)
        + (" replays" if sum(counts.values()) == 1 else " replay")
        + (" as before" if is_compared else "")
        + (f" ({counted(events, 'event')})" if events else "")
    )
