"""Actors whose state outlives power cuts, for MicroPython boards and laptops."""

from perdure.future import PENDING, Future, failed, ready

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.actor import Actor
    from perdure.actor.ask import AskTimeout
    from perdure.actor.backoff import backoff_on_failure, backoff_on_stop
    from perdure.actor.messages import (
        DeadLetter,
        Kill,
        PoisonPill,
        Terminated,
        UnhandledMessage,
    )
    from perdure.actor.pipe import Failure
    from perdure.actor.ref import ActorRef
    from perdure.actor.stash import StashError
    from perdure.actor.strategies import AllForOne, OneForOne
    from perdure.actor.supervision import (
        ESCALATE,
        RESTART,
        RESUME,
        STOP,
        ActorInitializationError,
        ActorKilled,
        default_decider,
    )
    from perdure.actor.extension import Extension, ExtensionId
    from perdure.actor.system import ActorSystem
    from perdure.device import boot
    from perdure.toolbox import Toolbox
else:
    from perdure._lazy import load

    def __getattr__(name):
        return load(__name__, name, _EXPORTS)


_EXPORTS = (
    "actor.actor Actor ",
    "actor.ask AskTimeout ",
    "actor.backoff backoff_on_failure backoff_on_stop ",
    "actor.extension Extension ExtensionId ",
    "actor.messages DeadLetter Kill PoisonPill Terminated UnhandledMessage ",
    "actor.pipe Failure ",
    "actor.ref ActorRef ",
    "actor.stash StashError ",
    "actor.strategies AllForOne OneForOne ",
    "actor.supervision ESCALATE RESTART RESUME STOP ActorInitializationError "
    "ActorKilled default_decider ",
    "actor.system ActorSystem ",
    "device boot ",
    "toolbox Toolbox ",
)
