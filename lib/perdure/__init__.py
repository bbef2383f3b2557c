"""Actors whose state outlives power cuts, for MicroPython boards and laptops."""

from perdure._lazy import load, refuse_star_import

__version__ = "0.4.0"

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "actor.actor Actor ",
    "actor.ask AskTimeout ",
    "actor.backoff backoff_on_failure backoff_on_stop ",
    "actor.cell StashError ",
    "actor.messages ActorKilled DeadLetter Failure Kill PoisonPill Terminated "
    "UnhandledMessage ",
    "actor.ref ActorRef ",
    "actor.supervision ESCALATE RESTART RESUME STOP ActorInitializationError "
    "AllForOne OneForOne default_decider ",
    "actor.system ActorSystem Extension ExtensionId ",
    "device boot ",
    "future PENDING Future failed ready ",
    "toolbox Toolbox ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
