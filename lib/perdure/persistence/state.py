"""A persistent actor's phases."""

from perdure.persistence.errors import PersistenceError


class PersistentActorState:
    WaitingRecoveryPermit = "WaitingRecoveryPermit"
    RecoveryStarted = "RecoveryStarted"
    Recovering = "Recovering"
    ProcessingCommands = "ProcessingCommands"
    PersistingEvents = "PersistingEvents"

    @staticmethod
    def transition(current: str, wanted: str) -> str:
        """Return `wanted`, or raise if it cannot follow `current`."""
        if _NEXT[current] != wanted:
            raise PersistenceError("cannot go from %s to %s" % (current, wanted))
        return wanted


_NEXT = {
    "WaitingRecoveryPermit": "RecoveryStarted",
    "RecoveryStarted": "Recovering",
    "Recovering": "ProcessingCommands",
    "ProcessingCommands": "PersistingEvents",
    "PersistingEvents": "ProcessingCommands",
}
