from perdure import persistence
from perdure.persistence import (
    MAX_SEQUENCE_NR,
    AsyncHandlerInvocation,
    CorruptSnapshot,
    EventsDeleted,
    JournalError,
    JournalFull,
    PendingHandlerInvocation,
    PersistenceError,
    PersistentActorState,
    PersistentEnvelope,
    PersistentRepr,
    Recovery,
    SequenceMismatch,
    SnapshotError,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
    StashingHandlerInvocation,
    WriteRejected,
)
from support.checks import raises


def test_every_exported_name_of_persistence_can_be_imported():
    for name in persistence.__all__:
        assert getattr(persistence, name) is not None


def test_a_record_has_pekkos_fields_and_defaults():
    record = PersistentRepr(payload="x")
    assert (record.payload, record.persistence_id, record.sequence_nr) == ("x", "", 0)
    assert (record.manifest, record.writer_uuid, record.timestamp) == ("", "", 0)
    assert (record.metadata, record.sender, record.deleted) == (None, None, False)
    with raises(TypeError, "'manifets'"):
        PersistentRepr("p", 1, "x", manifets="v1")


def test_a_record_is_immutable_and_changes_by_copy():
    record = PersistentRepr("p", 1, "x", writer_uuid="w")
    with raises(AttributeError, "immutable"):
        record.sequence_nr = 2
    copy = record.with_manifest("v2").with_metadata({"a": 1})
    assert (copy.persistence_id, copy.sequence_nr, copy.payload) == ("p", 1, "x")
    assert (copy.manifest, copy.metadata, copy.writer_uuid) == ("v2", {"a": 1}, "w")
    assert (record.manifest, record.metadata) == ("", None)


def test_records_are_equal_whatever_their_timestamp_and_metadata():
    record = PersistentRepr("p", 1, "x")
    same = PersistentRepr("p", 1, "x", timestamp=5, metadata="m")
    assert record == same and hash(record) == hash(same)
    for other in (
        PersistentRepr("q", 1, "x"),
        PersistentRepr("p", 2, "x"),
        PersistentRepr("p", 1, "y"),
        PersistentRepr("p", 1, "x", writer_uuid="w"),
        PersistentRepr("p", 1, "x", deleted=True),
        record.with_manifest("v2"),
        "x",
    ):
        assert record != other


def test_a_record_gives_its_payload_as_bytes_and_back():
    record = PersistentRepr("p", 1, {"litres": (1, 2)})
    assert PersistentRepr.from_encoded("p", 1, record.encoded_payload()) == record


def test_snapshot_metadata_is_equal_by_id_number_and_timestamp():
    metadata = SnapshotMetadata("p", 3, 1000)
    noted = metadata.with_metadata("note")
    assert (noted.persistence_id, noted.sequence_nr, noted.timestamp) == ("p", 3, 1000)
    assert (noted.metadata, metadata.metadata) == ("note", None)
    assert noted == metadata and hash(noted) == hash(metadata)
    for other in ("q", 3, 1000), ("p", 4, 1000), ("p", 3, 1001):
        assert SnapshotMetadata(*other) != metadata


def test_criteria_have_four_inclusive_bounds():
    criteria = SnapshotSelectionCriteria(
        max_sequence_nr=5, max_timestamp=50, min_sequence_nr=2, min_timestamp=20
    )
    inside = [(2, 20), (5, 50), (2, 50)]
    for point in inside + [(1, 30), (6, 30), (3, 19), (3, 51)]:
        assert criteria.matches(SnapshotMetadata("p", *point)) == (point in inside)


def test_criteria_latest_match_every_snapshot_and_criteria_none_match_no_snapshot():
    for point in (0, 0), (1, 1), (MAX_SEQUENCE_NR, MAX_SEQUENCE_NR):
        metadata = SnapshotMetadata("p", *point)
        assert SnapshotSelectionCriteria.latest().matches(metadata)
        assert not SnapshotSelectionCriteria.none().matches(metadata)


def test_limit_only_lowers_the_highest_number():
    criteria = SnapshotSelectionCriteria(5, 50, 2, 20)
    assert criteria.limit(3) == SnapshotSelectionCriteria(3, 50, 2, 20)
    assert criteria.limit(9) == criteria and criteria.max_sequence_nr == 5


def test_recovery_takes_everything_nothing_or_what_it_is_told():
    def settings(recovery):
        return recovery.from_snapshot, recovery.to_sequence_nr, recovery.replay_max

    everything = SnapshotSelectionCriteria.latest(), MAX_SEQUENCE_NR, MAX_SEQUENCE_NR
    assert settings(Recovery()) == settings(Recovery.default()) == everything
    assert settings(Recovery.none()) == (SnapshotSelectionCriteria.none(), 0, 0)
    early = SnapshotSelectionCriteria(max_sequence_nr=3)
    chosen = Recovery(from_snapshot=early, to_sequence_nr=7, replay_max=2)
    assert settings(chosen) == (early, 7, 2)


def test_a_persistent_actor_state_can_change_only_to_the_next_one():
    states = [
        PersistentActorState.WaitingRecoveryPermit,
        PersistentActorState.RecoveryStarted,
        PersistentActorState.Recovering,
        PersistentActorState.ProcessingCommands,
        PersistentActorState.PersistingEvents,
    ]
    for current, following in zip(states, states[1:] + [states[3]]):
        for wanted in states:
            if wanted == following:
                assert PersistentActorState.transition(current, wanted) == wanted
                continue
            with raises(PersistenceError, "from %s to %s" % (current, wanted)):
                PersistentActorState.transition(current, wanted)


def test_an_envelope_holds_an_event_with_its_handler_and_makes_its_record():
    envelope = PersistentEnvelope(["x"], 7, print)
    assert (envelope.event, envelope.sequence_nr, envelope.handler) == (["x"], 7, print)
    record = envelope.to_repr("p")
    envelope.event.append("later")
    assert record == PersistentRepr("p", 7, ["x"])
    for kind in StashingHandlerInvocation, AsyncHandlerInvocation:
        invocation = kind("x", 1, print)
        assert isinstance(invocation, PendingHandlerInvocation)
        assert invocation.stashing == (kind is StashingHandlerInvocation)


def test_persistence_errors_share_one_base_class_and_say_what_happened():
    for error, parent, text in (
        (JournalError("broke"), PersistenceError, "broke"),
        (SnapshotError("broke"), PersistenceError, "broke"),
        (SequenceMismatch("gap"), JournalError, "gap"),
        (WriteRejected("why"), JournalError, "why"),
        (JournalFull("no room"), WriteRejected, "no room"),
        (EventsDeleted("p", 1, 4), JournalError, "up to 4 were deleted"),
        (CorruptSnapshot("p", 3, "crc"), SnapshotError, "snapshot 3 of 'p'"),
    ):
        assert isinstance(error, parent) and text in str(error)
    assert WriteRejected("why").reason == JournalFull("why").reason == "why"


def test_replace_copies_a_record_with_other_fields_and_refuses_its_payload():
    record = PersistentRepr("p", 1, "x")
    copy = record.replace(persistence_id="q", writer_uuid="w")
    assert copy == PersistentRepr("q", 1, "x", writer_uuid="w")
    assert record == PersistentRepr("p", 1, "x")
    with raises(TypeError, "'payload'"):
        record.replace(payload="y")
