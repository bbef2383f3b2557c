"""What the two conformance suites share. They need no pytest, so they run on boards."""

import time

from perdure.future import PENDING, Future
from perdure.persistence.stores import Journal
from perdure.toolbox import Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    Wait = Callable[[Future[Any]], Any]

_PATIENCE_MS = 20_000

# One of each kind of value, and text that has a meaning in paths and subjects.
VALUES = [None, True, -(2**70), 0.5, "é\n", b"\0\xff", (1, [2]), {1: {"a": ()}}]
AWKWARD_IDS = ["a", "A", "a ", "a.b", "a/b", "../a", "*", "a>", "é水", "x" * 255]


class Subject:
    """The store under test. Its methods block, and return their futures' values."""

    def __init__(self, store: "Any", wait: "Wait") -> None:
        self._store = store
        self._wait = wait

    def is_shared(self) -> bool:
        return bool(self._store.shared)

    def offers(self, optional: str) -> bool:
        """Whether the store has its own version of this method of `Journal`."""
        method = getattr(type(self._store), optional, None)
        return method is not None and method is not getattr(Journal, optional)

    def __getattr__(self, name: str) -> "Any":
        def call(*arguments: "Any") -> "Any":
            try:
                future = getattr(self._store, name)(*arguments)
            except Exception as error:
                raise AssertionError(
                    "%s raised %r, not through a future" % (name, error)
                )
            if not isinstance(future, Future):
                raise AssertionError("%s returned %r, not a Future" % (name, future))
            return self._wait(future)

        return call


def run_suite(
    rules: "Sequence[Callable[[Subject], None]]",
    make_store: "Callable[[], Any]",
    wait: "Wait | None",
) -> int:
    broken = []
    for rule in rules:
        try:
            rule(Subject(make_store(), wait or _poll_until_done))
        except Exception as error:
            broken.append("%s: %r" % (rule.__name__.replace("_", " "), error))
    if broken:
        raise AssertionError(
            "%d of %d rules are broken:\n%s"
            % (len(broken), len(rules), "\n".join(broken))
        )
    return len(rules)


def _poll_until_done(future: "Future[Any]") -> "Any":
    toolbox = Toolbox()
    while future.poll() is PENDING:
        if toolbox.now_ms() > _PATIENCE_MS:
            raise AssertionError("a future is still pending after %d ms" % _PATIENCE_MS)
        time.sleep(0.001)
    return future.poll()


def expect(actual: object, expected: object, what: object = "") -> None:
    # Not `assert`, which an optimised board build would drop.
    if actual != expected or type(actual) is not type(expected):
        raise AssertionError("%s gave %r, not %r" % (what or "it", actual, expected))


def expect_failure(kind: "type[Exception]", call: "Any", *arguments: object) -> None:
    try:
        call(*arguments)
    except kind:
        return
    raise AssertionError("%r did not fail with %s" % (arguments, kind.__name__))
