"""Journals, snapshots and clusters on a NATS server with JetStream."""

from perdure._lazy import load, refuse_star_import

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "*errors JetStreamError MessageTooLarge NatsAuthError NatsError NatsUnavailable "
    "NoResponders ",
    "*client NatsClient NatsMessage ",
    "*jetstream ",
    "journal NatsJournal ",
    "snapshots NatsSnapshotStore ",
    "outbox NatsOutbox SourceTaken ",
    "transport NatsTransport ",
    "lock NatsPlacementLock ",
    "provider NatsProvider ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
