from perdure.persistence import MAX_SEQUENCE_NR as MAX
from perdure.persistence import (
    DeleteSnapshot,
    DeleteSnapshotFailure,
    DeleteSnapshots,
    DeleteSnapshotsFailure,
    DeleteSnapshotsSuccess,
    DeleteSnapshotSuccess,
    LoadSnapshot,
    LoadSnapshotFailed,
    LoadSnapshotResult,
    PersistenceExtensionId,
    SaveSnapshot,
    SaveSnapshotFailure,
    SaveSnapshotSuccess,
    SnapshotError,
    SnapshotMetadata,
)
from perdure.persistence import SnapshotSelectionCriteria as Criteria
from support.persistence import new_rig, store_snapshots


class Bench:
    def __init__(self):
        self.rig = new_rig()
        self.probe = self.rig.probe()
        self.actor = self.rig.system.extension(PersistenceExtensionId).snapshot_actor
        store_snapshots(self.rig, 11, 12, 13, 14, 15)

    def send(self, kind, *arguments):
        self.actor.tell(kind(*arguments, sender=self.probe.ref))
        return self.probe.take()

    def load(self, criteria=None, ceiling=MAX, name="p"):
        (answer,) = self.send(LoadSnapshot, name, criteria or Criteria(), ceiling)
        assert type(answer) is LoadSnapshotResult and answer.to_sequence_nr == ceiling
        return answer.snapshot and answer.snapshot.data


def test_a_load_keeps_to_the_highest_number_in_its_criteria_or_its_request():
    bench = Bench()
    assert bench.load() == "at 15"
    assert bench.load(Criteria(13)) == bench.load(ceiling=13) == "at 13"
    assert bench.load(Criteria(12), 13) == bench.load(Criteria(13), 12) == "at 12"
    assert bench.load(ceiling=7) is bench.load(name="unknown") is None


def test_the_snapshot_actor_sets_the_timestamp_and_reports_it():
    bench = Bench()
    bench.rig.system.run_for(1234)
    (answer,) = bench.send(SaveSnapshot, SnapshotMetadata("p", 16, 5, "note"), "new")
    stamped = SnapshotMetadata("p", 16, bench.rig.toolbox.wall_time_ms())
    assert type(answer) is SaveSnapshotSuccess and answer.metadata == stamped
    (answer,) = bench.send(LoadSnapshot, "p", Criteria(), MAX)
    assert answer.snapshot.metadata == stamped
    assert (answer.snapshot.metadata.metadata, answer.snapshot.data) == ("note", "new")


def test_deletions_are_answered_with_what_was_asked():
    bench, one, many = Bench(), SnapshotMetadata("p", 13), Criteria(12)
    (answer,) = bench.send(DeleteSnapshot, one)
    assert type(answer) is DeleteSnapshotSuccess and answer.metadata == one
    assert bench.load(ceiling=13) == "at 12"
    (answer,) = bench.send(DeleteSnapshots, "p", many)
    assert type(answer) is DeleteSnapshotsSuccess and answer.criteria == many
    assert (bench.load(ceiling=13), bench.load(ceiling=14)) == (None, "at 14")


def test_each_failing_request_gets_its_failure():
    bench, error, one = Bench(), SnapshotError("broken"), SnapshotMetadata("p", 15)
    for method, request, kind in (
        ("load_snapshot", (LoadSnapshot, "p", Criteria(), MAX), LoadSnapshotFailed),
        ("save_snapshot", (SaveSnapshot, one, "new"), SaveSnapshotFailure),
        ("delete_snapshot", (DeleteSnapshot, one), DeleteSnapshotFailure),
        (
            "delete_snapshots",
            (DeleteSnapshots, "p", Criteria()),
            DeleteSnapshotsFailure,
        ),
    ):
        bench.rig.snapshots.fail(method, error)
        (answer,) = bench.send(*request)
        assert type(answer) is kind and answer.cause is error
    assert bench.load() == "at 15"


def test_a_slow_save_holds_up_its_own_id_only_and_times_out_after_20_s():
    bench = Bench()
    bench.rig.snapshots.hold("save_snapshot")
    assert bench.send(SaveSnapshot, SnapshotMetadata("p", 16), "new") == []
    assert bench.send(LoadSnapshot, "p", Criteria(), MAX) == []
    assert bench.load(name="other") is None
    bench.rig.system.run_for(19_999)
    assert bench.probe.take() == []
    bench.rig.system.run_for(1)
    failure, loaded = bench.probe.take()
    assert type(failure.cause) is SnapshotError and "20000 ms" in str(failure.cause)
    assert loaded.snapshot.data == "at 15"
