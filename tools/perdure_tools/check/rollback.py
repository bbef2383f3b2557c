"""Finds why the old code could not take over again, once the new code has run."""

from collections.abc import Iterator

from perdure_tools.check.child.protocol import Problem, Recovery, actor_label
from perdure_tools.check.problems import describe, not_shared
from perdure_tools.check.run import Run


def obstacles(new: Run, old: Run, back: Run | None) -> Iterator[str]:
    """`back` is the old code's run on the journal that the new code has left."""
    for name in sorted(new.retired - old.retired):
        yield f"{actor_label(name)} is retired, which deletes its events and snapshots"
    seen = (
        [each for each in not_shared(back, old) if _is_obstacle(each)] if back else []
    )
    retired = set(map(actor_label, new.retired))
    for problem in (each for each in seen if each.subject not in retired):
        # The library's advice is for going forward.
        problem = problem._replace(error=problem.error.partition(". Raise ")[0])
        yield "with the old code again, " + describe(problem)
    # The rest is what the new code may store later than its first seconds.
    subjects = {each.subject for each in seen}
    for name in sorted(old.recoveries.keys() & new.recoveries.keys()):
        why = _snapshot_change(old.recoveries[name], new.recoveries[name])
        if why and actor_label(name) not in subjects:
            yield f"{actor_label(name)} will take snapshots {why}"
    if not old.is_cut_short:
        for name, version in sorted(new.classes.items()):
            if version > old.classes.get(name, 0):
                what = f"version {version} of " if name in old.classes else ""
                yield (
                    f"the old code cannot read {what}the class {name!r}, once the new "
                    "code has stored one"
                )


def _is_obstacle(problem: Problem) -> bool:
    return problem.cause in ("stored", "start", "outdated")


def _snapshot_change(old: Recovery, new: Recovery) -> str | None:
    if new.snapshot_version is None:
        return None
    if old.snapshot_version is None:
        return (
            "that the old code ignores, and the events that they cover may be deleted"
        )
    if new.snapshot_version > old.snapshot_version:
        return (
            f"of version {new.snapshot_version}, and the old code reads up to "
            f"{old.snapshot_version}"
        )
    olds, news = (
        None if each.snapshot_fields is None else sorted(each.snapshot_fields)
        for each in (old, new)
    )
    if new.snapshot_version == old.snapshot_version and olds != news:
        return "with other fields than the old code's"
    return None
