from perdure import codec
from perdure.persistence import JournalError, SnapshotError
from perdure.testkit import SimulatedFlash
from support.actors import is_stopped, tell_all
from support.persistence import SnapshotClerk, clerk, new_rig, persisting, was_logged


class Reading:
    def __init__(self, **fields):
        for name in fields:
            setattr(self, name, fields[name])


def to_millilitres(fields):
    return {"millilitres": fields["litres"] * 1000}


class firmware:
    """`with firmware(rig, version) as (ref, seen):` boots with that `Reading`."""

    def __init__(self, rig, version):
        self.rig = rig
        self.version = version

    def __enter__(self):
        if self.version:
            codec.register(Reading, "reading", self.version, {1: to_millilitres})
        self.rig.reboot()
        return clerk(self.rig, SnapshotClerk, "meter")

    def __exit__(self, kind, error, traceback):
        codec.unregister(Reading)


def rigs():
    return new_rig(), new_rig(flash=SimulatedFlash(16))


def test_old_events_and_snapshots_are_upgraded_on_replay():
    for rig in rigs():
        with firmware(rig, 1) as (ref, _):
            ref.tell(lambda actor: actor.save_snapshot([Reading(litres=1)]))
            tell_all(rig.system, ref, persisting(Reading(litres=2)))
        with firmware(rig, 2) as (ref, seen):
            assert (seen[0][2][0].millilitres, seen[1][1].millilitres) == (1000, 2000)
        with firmware(rig, 1) as (ref, seen):
            assert (seen[0][2][0].litres, seen[1][1].litres) == (1, 2)


def roll_back_and_forward(store, kind):
    for rig in rigs():
        with firmware(rig, 2) as (ref, _):
            tell_all(rig.system, ref, persisting("first"), store)
        rig.reboot()
        rig.events("none")  # The store's first request settles the last write.
        image = rig.flash and rig.flash.image()
        for version, text in (1, "version 2 by newer firmware"), (0, "not registered"):
            with firmware(rig, version) as (ref, seen):
                tell_all(rig.system, ref, "command")
                assert is_stopped(rig.system, ref) and "command" not in seen
                assert type(seen[-1]) is kind
                assert was_logged(rig, "/user/meter", "of 'p'", "'reading'", text)
        assert image == (rig.flash and rig.flash.image())
        with firmware(rig, 2) as (ref, seen):
            assert seen[-1][-1].millilitres == 5


def test_an_event_that_this_firmware_cannot_read_stops_recovery_and_is_kept():
    roll_back_and_forward(persisting(Reading(millilitres=5)), JournalError)


def test_a_snapshot_that_this_firmware_cannot_read_stops_recovery_and_is_kept():
    def save(actor):
        actor.save_snapshot(Reading(millilitres=5))

    roll_back_and_forward(save, SnapshotError)
