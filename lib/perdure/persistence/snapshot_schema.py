"""Checks that a stored snapshot still fits the actor's class, and upgrades it.

The library keeps a dict of notes in each snapshot's metadata. Those of the schema are
"version", "fields" (it was taken by `snapshot_fields`) and "classes" (the versions that
the classes of the actor's events had at the time).
"""

from perdure import codec
from perdure.persistence.errors import PersistenceError, SnapshotError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

    from perdure.persistence.persistent_actor import Eventsourced
    from perdure.persistence.values import Snapshot

    Notes = dict[str, Any]


class OutdatedSnapshot(SnapshotError):
    """A snapshot is undamaged, but was taken for an earlier shape of the state."""


def notes_of(snapshot: "Snapshot") -> "Notes":
    notes = snapshot.metadata.metadata
    return notes if type(notes) is dict else {}


class SnapshotSchema:
    """The shape of one actor's snapshots, as its class declares it."""

    def __init__(self, actor: "Eventsourced") -> None:
        self._actor = actor
        # The version of each registered class among the actor's events, by name.
        self.event_classes: dict[str, int] = {}

    def prepare(self) -> None:
        """Raise unless snapshots can be taken, and give each field its own first value."""
        actor = self._actor
        self._version()
        owner, names = type(actor).__name__, actor.snapshot_fields
        for hook in "snapshot_state", "receive_snapshot":
            if names is None and not actor._perdure_overrides(hook):
                raise PersistenceError(
                    "%s declares retention, so it needs snapshot_fields or %s()"
                    % (actor.ref.path, hook)
                )
            if names is not None and actor._perdure_overrides(hook):
                raise PersistenceError(
                    "%s has both snapshot_fields and %s(). Remove that method; "
                    "snapshot_upgrades reads what it stored." % (owner, hook)
                )
        if names is None:
            return
        if type(names) not in (tuple, list) or any(type(x) is not str for x in names):
            raise TypeError(
                "%s.snapshot_fields must be a tuple of names, such as ('litres',) with "
                "its comma, not %r" % (owner, names)
            )
        for name in names:
            try:
                copy = codec.decode(codec.encode(getattr(actor, name)))
            except (AttributeError, codec.CodecError) as error:
                raise PersistenceError(
                    "%r in %s.snapshot_fields needs a first value that can be stored: %s"
                    % (name, owner, error)
                )
            # A mutable default on the class would keep its changes across a restart, and
            # the replay would apply them twice.
            if getattr(actor, name) is getattr(type(actor), name, copy):
                setattr(actor, name, copy)

    def describe(self, data: object, notes: "Notes") -> None:
        """Add to a new snapshot's `notes` what `upgrade` will need."""
        if self._version() > 1:
            notes["version"] = self._version()
        if self._actor.snapshot_fields is not None:
            if not _has_keys(data, self._actor.snapshot_fields):
                raise ValueError(
                    "with snapshot_fields, its data must be snapshot_state()"
                )
            notes["fields"] = True
        if codec.registered_classes():
            notes["classes"] = self._current_versions()

    def rebuild(self, name: str, version: int, fields: "dict[str, Any]") -> object:
        """`codec.rebuild` for a replay, which also notes the class's stored version."""
        self.event_classes.setdefault(name, version)
        return codec.rebuild(name, version, fields)

    def first_event_to_inspect(self, snapshot: "Snapshot") -> int:
        """If the snapshot does not note the versions of its events' classes, and one may
        have risen, the number from which the events show those versions. Else 0."""
        notes = notes_of(snapshot)
        if (
            "classes" in notes
            or notes.get("version", 1) != self._actor.snapshot_version
        ):
            return 0
        if all(version == 1 for version in codec.registered_classes().values()):
            return 0
        # Retention saves right after an event, so with the code that wrote that event.
        return max(snapshot.metadata.sequence_nr + ("kept" not in notes), 1)

    def upgrade(self, snapshot: "Snapshot") -> None:
        """Bring `snapshot.data` to the class's version, or raise `SnapshotError`."""
        actor, notes, metadata = self._actor, notes_of(snapshot), snapshot.metadata
        name = "snapshot %d of %r" % (metadata.sequence_nr, metadata.persistence_id)
        stored, current = notes.get("version", 1), self._version()
        if stored > current:
            raise SnapshotError(
                "%s was stored as version %d by newer firmware; this knows up to %d"
                % (name, stored, current)
            )
        upgrades = actor.snapshot_upgrades or {}
        for version in range(stored, current):
            if version not in upgrades:
                raise OutdatedSnapshot(
                    "%s needs snapshot_upgrades[%d]" % (name, version)
                )
            try:
                snapshot.data = upgrades[version](snapshot.data)
            except MemoryError:
                raise
            except Exception as error:
                raise OutdatedSnapshot(
                    "%s cannot be upgraded from version %d: %r" % (name, version, error)
                )
        self.event_classes.update(notes.get("classes", ()))
        data, fields = snapshot.data, actor.snapshot_fields
        if fields is not None and not _has_keys(data, fields):
            kind = type(data)
            found = _listed(data) if kind is dict else "a bare " + kind.__name__
            problem = "holds %s, but snapshot_fields are %s" % (found, _listed(fields))
        elif stored < current:
            return
        elif fields is None and "fields" in notes:
            problem = "was taken by snapshot_fields, which the class no longer has"
        else:
            problem = self._changed_event_class(data)
        if problem and stored < current:
            raise OutdatedSnapshot(
                "%s %s. Correct snapshot_upgrades." % (name, problem)
            )
        if problem:
            raise OutdatedSnapshot(
                "%s %s. Raise snapshot_version, and convert it in snapshot_upgrades."
                % (name, problem)
            )

    def _changed_event_class(self, data: object) -> str:
        for name, version in self._current_versions().items():
            stored = self.event_classes[name]
            if version != stored and _has_plain_values(data):
                return (
                    "dates from version %d of the event class %r, which is now at %d"
                    % (stored, name, version)
                )
        return ""

    def _current_versions(self) -> "dict[str, int]":
        versions = {}
        for name in self.event_classes:
            if version := codec.registered_version(name):
                versions[name] = version
        return versions

    def _version(self) -> int:
        version = self._actor.snapshot_version
        if type(version) is not int or version < 1:
            raise ValueError("snapshot_version must be 1 or more, not %r" % (version,))
        return version


def _has_plain_values(data: object) -> bool:
    """Whether any part lies outside the registered classes, which upgrade themselves."""
    registered = codec.registered_classes()
    todo: list[Any] = [data]
    while todo:
        value = todo.pop()
        if type(value) is dict:
            todo.extend(value.values())
        elif type(value) in (list, tuple):
            todo.extend(value)
        elif value is not None and type(value) not in registered:
            return True
    return False


def _has_keys(data: object, names: "tuple[str, ...]") -> bool:
    return type(data) is dict and dict.fromkeys(data) == dict.fromkeys(names)


def _listed(names: "Iterable[object]") -> str:
    return "(%s)" % ", ".join(sorted(str(name) for name in names))
