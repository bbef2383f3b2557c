"""Makes any store slow or faulty on cue."""

from perdure.future import Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generator

    from perdure.actor.system import ActorSystem

_CALLS_KEPT = 100


class ScriptedStore:
    """Stands in front of a journal or a snapshot store, and passes calls on to it.

    Each cue names a method, and applies to its next `times` calls. Cues for one
    method take their turns in order. `calls` has the newest 100 as (name, arguments).
    """

    def __init__(self, store: "Any") -> None:
        self.store = store
        self.calls: list[tuple[str, tuple[Any, ...]]] = []
        self._cues: dict[str, list[tuple[Callable[[Any], Any], int]]] = {}
        self._system: ActorSystem | None = None

    def attach(self, system: "ActorSystem") -> None:
        self._system = system
        self.store.attach(system)

    def replay_batch(self, *arguments: "Any") -> "Any":
        # So that the cues for `replay_messages` apply to a shared journal too.
        return self.replay_messages(*arguments)

    def fail(
        self, method: str, error: Exception, times: int = 1, applied: bool = False
    ) -> None:
        """Fail with `error`. With `applied` the store still does the work first,
        which is how a lost acknowledgement looks."""

        def steps(call: "Callable[[], Any]") -> "Generator[Any, None, None]":
            if applied:
                yield from call()
            raise error

        self._cue(method, steps, times)

    def hold(self, method: str, times: int = 1) -> "Callable[[], object]":
        """Stay pending until the returned function is called, or for ever."""
        gate: Future[None] = Future()
        self._cue(method, lambda call: _after(gate, call), times)
        return lambda: gate.set_result(None)

    def delay(self, method: str, ms: int, times: int = 1) -> None:
        """Stay pending for `ms` of the system's time."""

        def steps(call: "Callable[[], Any]") -> "Generator[Any, None, Any]":
            if self._system is None:
                raise RuntimeError("delay() needs attach(system) to tell the time")
            gate: Future[None] = Future()
            self._system.scheduler.after(ms, gate.set_result, None)
            return _after(gate, call)

        self._cue(method, steps, times)

    def _cue(self, method: str, steps: "Callable[[Any], Any]", times: int) -> None:
        if not hasattr(self.store, method):
            raise ValueError("%s has no %s()" % (type(self.store).__name__, method))
        if times > 0:
            self._cues.setdefault(method, []).append((steps, times))

    def __getattr__(self, name: str) -> "Any":
        method = getattr(self.store, name)
        if not callable(method):
            return method

        def scripted(*arguments: "Any", **named: "Any") -> "Any":
            del self.calls[: 1 - _CALLS_KEPT]
            self.calls.append((name, arguments))
            cues = self._cues.get(name)
            if not cues:
                return method(*arguments, **named)
            steps, times = cues.pop(0)
            if times > 1:
                cues.insert(0, (steps, times - 1))
            return Future(steps(lambda: method(*arguments, **named)))

        return scripted


def _after(
    gate: "Future[None]", call: "Callable[[], Any]"
) -> "Generator[Any, None, Any]":
    yield from gate
    return (yield from call())
