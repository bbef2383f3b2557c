"""Whether a stored snapshot still means what the actor's class takes it to mean.

Beside its data, a snapshot notes its version, whether it was taken by fields, and the
versions that the classes of the actor's events had at the time.
"""

from perdure import codec
from perdure.persistence.errors import PersistenceError, SnapshotError
from perdure.persistence.eventsourced import overrides

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.base import PersistentActorBase
    from perdure.persistence.eventsourced import Eventsourced
    from perdure.persistence.values import Snapshot


class OutdatedSnapshot(SnapshotError):
    """A snapshot is sound, but was taken for an earlier shape of the state."""


def check_settings(actor: "Eventsourced") -> None:
    """Raise unless snapshots can be taken. Each field gets its own first value."""
    _version_of(actor)
    owner, names = type(actor).__name__, actor.snapshot_fields
    for hook in "snapshot_state", "receive_snapshot":
        if names is None and not overrides(actor, hook):
            raise PersistenceError(
                "%s declares retention, so it needs snapshot_fields or %s()"
                % (actor.ref.path, hook)
            )
        if names is not None and overrides(actor, hook):
            raise PersistenceError(
                "%s has both snapshot_fields and %s(). Remove that method; "
                "snapshot_upgrades reads what it stored." % (owner, hook)
            )
    if names is None:
        return
    if not isinstance(names, (tuple, list)) or any(type(x) is not str for x in names):
        raise TypeError(
            "%s.snapshot_fields must be a tuple of names, such as ('litres',) with its "
            "comma, not %r" % (owner, names)
        )
    for name in names:
        try:
            copy = codec.decode(codec.encode(getattr(actor, name)))
        except (AttributeError, codec.CodecError) as error:
            raise PersistenceError(
                "%r in %s.snapshot_fields needs a first value that can be stored: %s"
                % (name, owner, error)
            )
        # A list on the class would still hold its events when a restart replays them.
        if getattr(actor, name) is getattr(type(actor), name, copy):
            setattr(actor, name, copy)


def describe(base: "PersistentActorBase", data: object, notes: "Any") -> None:
    """Add to a new snapshot's `notes` what `upgrade` will need."""
    actor = base._actor
    if _version_of(actor) > 1:
        notes["version"] = actor.snapshot_version
    if actor.snapshot_fields is not None:
        if not _has_fields(actor, data):
            raise ValueError("with snapshot_fields, its data must be snapshot_state()")
        notes["fields"] = True
    if codec._registered:
        notes["classes"] = _current_versions(base._event_classes)


def first_event_to_inspect(actor: "Eventsourced", snapshot: "Snapshot") -> int:
    """If the snapshot does not note the versions of its events' classes, and one may
    have risen, the events from this number on have to tell. Else 0."""
    notes = notes_of(snapshot)
    if "classes" in notes or notes.get("version", 1) != actor.snapshot_version:
        return 0
    if all(each.version == 1 for each in codec._registered.values()):
        return 0
    # Retention saves right after an event, so with the code that wrote that event.
    return max(snapshot.metadata.sequence_nr + ("kept" not in notes), 1)


def upgrade(base: "PersistentActorBase", snapshot: "Snapshot") -> None:
    """Bring `snapshot.data` to the class's version, or raise `SnapshotError`."""
    actor, notes = base._actor, notes_of(snapshot)
    name = "snapshot %d of %r" % (snapshot.metadata.sequence_nr, base._id)
    stored, current = notes.get("version", 1), _version_of(actor)
    if stored > current:
        raise SnapshotError(
            "%s was stored as version %d by newer firmware; this knows up to %d"
            % (name, stored, current)
        )
    for version in range(stored, current):
        if version not in (actor.snapshot_upgrades or ()):
            raise OutdatedSnapshot("%s needs snapshot_upgrades[%d]" % (name, version))
        try:
            snapshot.data = actor.snapshot_upgrades[version](snapshot.data)  # type: ignore[index]
        except MemoryError:
            raise
        except Exception as error:
            raise OutdatedSnapshot(
                "%s cannot be upgraded from version %d: %r" % (name, version, error)
            )
    base._event_classes.update(notes.get("classes", ()))
    data, fields = snapshot.data, actor.snapshot_fields
    if fields is not None and not _has_fields(actor, data):
        found = _names(data) if type(data) is dict else "a bare " + type(data).__name__
        problem = "holds %s, but snapshot_fields are %s" % (found, _names(fields))
    elif stored < current:
        return
    elif fields is None and "fields" in notes:
        problem = "was taken by snapshot_fields, which the class no longer has"
    else:
        problem = _changed_event_class(base._event_classes, data)
    if problem:
        advice = "Raise snapshot_version, and convert it in snapshot_upgrades"
        if stored < current:
            advice = "Correct snapshot_upgrades"
        raise OutdatedSnapshot("%s %s. %s." % (name, problem, advice))


def _changed_event_class(versions: "dict[str, int]", data: object) -> str:
    for name, version in _current_versions(versions).items():
        if version != versions[name] and _has_plain_values(data):
            return "dates from version %d of the event class %r, which is now at %d" % (
                versions[name],
                name,
                version,
            )
    return ""


def _has_plain_values(data: object) -> bool:
    """Whether any part lies outside the registered classes, which upgrade themselves."""
    todo: list[Any] = [data]
    while todo:
        value = todo.pop()
        if type(value) is dict:
            todo.extend(value.values())
        elif type(value) in (list, tuple):
            todo.extend(value)
        elif value is not None and type(value) not in codec._registered:
            return True
    return False


def _current_versions(names: "dict[str, int]") -> "dict[str, int]":
    known = codec._registered
    return {name: known[name].version for name in names if name in known}


def _version_of(actor: "Eventsourced") -> int:
    version = actor.snapshot_version
    if type(version) is not int or version < 1:
        raise ValueError("snapshot_version must be 1 or more, not %r" % (version,))
    return version


def notes_of(snapshot: "Snapshot") -> "dict[str, Any]":
    notes = snapshot.metadata.metadata
    return notes if type(notes) is dict else {}


def _has_fields(actor: "Any", data: object) -> bool:
    return type(data) is dict and set(data) == set(actor.snapshot_fields)


def _names(names: "Any") -> str:
    return "(%s)" % ", ".join(sorted(str(name) for name in names))
