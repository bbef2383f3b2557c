"""Decides which of the new code's problems are failures, and which only notes."""

from collections.abc import Callable

from perdure_tools.check.child.protocol import Problem
from perdure_tools.check.findings import Findings
from perdure_tools.check.run import Run


def describe(problem: Problem, remark: str = "") -> str:
    if problem.cause == "outdated":
        remark += " (which works only until old events are deleted)"
    error = problem.error.replace("\n", " ")
    first = f"{problem.subject} {problem.what}{remark}" + (error and ": " + error)
    return "\n".join([first, *problem.frames])


def not_shared(run: Run, other: Run | None) -> list[Problem]:
    """The problems of `run` that `other` does not have in just the same way."""
    known = {_without_lines(each) for each in other.problems} if other else set()
    return [each for each in run.problems if _without_lines(each) not in known]


def stops_something(problem: Problem) -> bool:
    return problem.cause in ("stored", "start", "stand-in")


def judge_problems(
    findings: Findings, new: Run, old: Run | None, on_blank: Callable[[], Run]
) -> None:
    """`on_blank()` is the new code's run on a blank journal."""
    own = not_shared(new, old)
    stopped = {each.subject for each in new.problems if stops_something(each)}
    for problem in new.problems:
        if problem.cause == "later" and problem.subject in stopped:
            pass  # Its supervisor has started it again.
        elif problem not in own:
            if stops_something(problem):
                text = describe(problem, ", as with the old code")
                findings.notes.append("could not be checked: " + text)
        elif problem.cause == "outdated":
            # Those events may be deleted by the time that the update arrives.
            findings.failures.append(describe(problem))
        elif problem.cause == "later":
            findings.notes.append("on the laptop, " + describe(problem))
        elif problem.cause == "stand-in":
            text = describe(problem, " without its hardware or network")
            findings.notes.append("could not be checked: " + text)
        elif problem.cause == "stored" or _needs_the_journal(problem, new, on_blank):
            findings.failures.append(describe(problem))
        else:
            findings.notes.append("could not be checked: " + describe(problem))
            findings.is_incomplete |= old is None or not old.is_cut_short
    if old:
        for problem in filter(stops_something, not_shared(old, new)):
            findings.notes.append("not compared: in the old code, " + describe(problem))


def _needs_the_journal(problem: Problem, new: Run, on_blank: Callable[[], Run]) -> bool:
    """Whether the same code gets past it on a blank journal."""
    if not new.has_opened_journal:
        return False
    blank = on_blank()
    has_it_too = any(
        each.subject == problem.subject and stops_something(each)
        for each in blank.problems
    )
    return not has_it_too and not blank.is_cut_short


def _without_lines(problem: Problem) -> tuple[str, ...]:
    return problem.subject, problem.what, problem.error
