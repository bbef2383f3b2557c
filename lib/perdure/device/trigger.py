"""What durable timers and schedules share: a name, an alarm, and a target to fire at."""

from perdure.actor.cell import Cell
from perdure.actor.messages import NO_MESSAGE, Control
from perdure.actor.ref import ActorRef, check_returned
from perdure.actor.system import ActorSystem, ExtensionId
from perdure.device.callbacks import is_plain_function
from perdure.device.rtc import ClockSet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.scheduler import Alarm

    Target = ActorRef | Callable[..., object]

# `_plan` returns this in place of a time.
DUE = -1
# `machine.RTC` and `ntptime` set the clock with no event, so it is also read this often.
CHECK_EVERY_MS = 60_000
_FIRST_PAUSE_MS = 100
_LONGEST_PAUSE_MS = 60_000
_MAX_NAME_BYTES = 200
_MAX_TRIGGERS = 256


class Trigger:
    """A system has one of each kind and name. Making it again gives it a new target."""

    kind = ""
    _target: "Any" = None
    _alarm: "Alarm | None" = None
    # Serial numbers: of the firing that is under way, or 0, and of the last that began.
    _firing = _begun = 0
    # After a failure nothing fires before `_retry_at_ms`.
    _pause_ms = _retry_at_ms = 0
    _is_check_queued = False
    # What was last logged as a lasting problem, so that it is logged once.
    _problem = ""

    def __new__(
        cls, system: ActorSystem, name: str, *more: "Any", **named: "Any"
    ) -> "Any":
        if not isinstance(system, ActorSystem):
            raise TypeError("a %s takes the system first, not %r" % (cls.kind, system))
        if type(name) is not str:
            raise TypeError("a %s's name is text, not %r" % (cls.kind, name))
        if not name.strip() or len(name.encode()) > _MAX_NAME_BYTES:
            raise ValueError(
                "a %s's name is 1 to %d bytes and not blank, unlike %r"
                % (cls.kind, _MAX_NAME_BYTES, name)
            )
        triggers = system.register_extension(_RegistryId()).triggers
        found = triggers.get("$%s:%s" % (cls.kind, name))
        if not found and len(triggers) == _MAX_TRIGGERS:
            raise RuntimeError("there are %d timers and schedules" % _MAX_TRIGGERS)
        return found or object.__new__(cls)

    def __init__(self, system: ActorSystem, name: str, target: "Target") -> None:
        """A subclass then reads what is stored, and ends with `_aim`."""
        self._system = system
        self.name = name
        self._id = "$%s:%s" % (self.kind, name)
        if not isinstance(target, Cell) and not is_plain_function(target):
            raise TypeError(
                "the target of %r is a plain function or a local actor's ref, not %r"
                % (self, target)
            )
        if self._target and self._target != target and not self._may_change_to(target):
            raise ValueError("%r has another target; give each its own name" % self)

    def __repr__(self) -> str:
        return "%s %r" % (self.kind, self.name)

    def _may_change_to(self, target: "Target") -> bool:
        """As after a restart. Any other change would leave the first use without it."""
        earlier = self._target
        if not isinstance(earlier, Cell):
            return bool(self._system.is_running)
        if not earlier.is_alive() or not isinstance(target, Cell):
            return not earlier.is_alive()
        # One may be the other's backoff supervisor.
        return target in earlier.children() or earlier in target.children()

    def _check_soon(self) -> None:
        """By a signal, since a deep sleep waits for those but not for alarms."""
        if not self._is_check_queued:
            self._system.call_with_retry(Trigger._check, self)
            self._is_check_queued = True

    def _plan(self) -> "int | None":
        """`DUE`, or the `now_ms` at which to ask again, or None if there is no need."""
        raise NotImplementedError

    def _begin(self) -> bool:
        """Called just before the target. False drops this firing."""
        return True

    def _handled(self, firing: int, cell: "Cell | None") -> None:
        """The function, or the handler of the actor in `cell`, has returned."""
        self._end(firing)

    def _aim(self, target: "Target", message: object) -> None:
        self._check_soon()
        self._system.register_extension(_RegistryId()).triggers[self._id] = self
        # A restart keeps the ref and its mailbox, so a firing in there stays valid.
        if isinstance(self._target, Cell) and target is not self._target:
            self._firing = 0
        self._target, self._message = target, message

    def _check(self) -> None:
        self._is_check_queued = False
        system = self._system
        if system.is_stopping():
            return
        at_ms = self._plan()
        now_ms = system.toolbox.now_ms()
        if at_ms == DUE:
            at_ms = self._retry_at_ms if now_ms < self._retry_at_ms else None
            if at_ms is None and not self._firing:
                self._fire()
        earlier, alarm = self._alarm, None
        if at_ms is not None:
            at_ms = min(at_ms, now_ms + CHECK_EVERY_MS)
            alarm = system.scheduler.at(at_ms, Trigger._check, self)
        self._alarm = alarm
        system.scheduler.cancel(earlier)

    def _fire(self) -> None:
        target, firing = self._target, self._system.next_serial()
        if not isinstance(target, Cell):
            self._call(firing)
        elif target.is_alive():
            letter = Control(self._arrive, firing)
            letter.discard = lambda: self._end(firing, _FIRST_PAUSE_MS)
            target.tell_unbounded(letter)
            self._firing = firing
        else:
            self._report("is due, but its actor has stopped")

    def _call(self, firing: int) -> None:
        self._firing = firing
        try:
            if not self._begin():
                return self._fail(firing)
            arguments = () if self._message is None else (self._message,)
            check_returned(self._target(*arguments))
            self._handled(firing, None)
        except BaseException as error:
            self._fail(firing)
            if not isinstance(error, Exception):
                raise
            self._log("failed in its function", error)

    def _arrive(self, cell: Cell, firing: int) -> None:
        """Runs on the actor's turn."""
        if firing != self._firing:
            return
        system = self._system
        try:
            if cell.actor.perdure_forwards:
                for child in cell.children():
                    return child.tell_unbounded(system.message)
                return self._end(firing, _FIRST_PAUSE_MS)
            if firing != self._begun and not self._begin():
                return self._fail(firing)
            self._begun = firing
            message = self.name if self._message is None else self._message
            if type(message) is Control:
                cell.deliver(message)
            else:
                # Not by `deliver`, so that `stash` takes the firing, which arrives again.
                check_returned(cell.behaviour(message))
            if system.message is not NO_MESSAGE:
                self._handled(firing, cell)
        except BaseException:
            self._fail(firing)
            raise

    def _fail(self, firing: int) -> None:
        self._end(firing, min(2 * self._pause_ms or _FIRST_PAUSE_MS, _LONGEST_PAUSE_MS))

    def _end(self, firing: int, pause_ms: int = 0) -> None:
        """Ends this firing, unless it is over. If still due, the next follows the pause."""
        if firing == self._firing:
            self._firing = 0
            self._pause_ms = pause_ms and max(pause_ms, self._pause_ms)
            self._retry_at_ms = self._system.toolbox.now_ms() + pause_ms
            self._check_soon()

    def _report(self, problem: str, error: "Exception | None" = None) -> None:
        if problem != self._problem:
            self._problem = problem
            self._log(problem, error)

    def _log(self, what: str, error: "Exception | None" = None) -> None:
        system = self._system
        system.log(system.system_guardian, "%r %s" % (self, what), error)


class _Registry(ActorRef):
    """A system's triggers, by their ids in the store. It hears of each `ClockSet`."""

    path = "/system/triggers"

    def __init__(self) -> None:
        self.triggers: dict[str, Trigger] = {}

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        for trigger in self.triggers.values():
            trigger._check_soon()
        return True


class _RegistryId(ExtensionId):  # type: ignore[type-arg]
    def create_extension(self, system: ActorSystem) -> _Registry:
        registry = _Registry()
        system.event_stream.subscribe(registry, ClockSet)
        return registry
