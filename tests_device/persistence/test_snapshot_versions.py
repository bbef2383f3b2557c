from perdure import codec
from perdure.persistence import (
    PersistentActor,
    PersistentRepr,
    Retention,
    SnapshotError,
    SnapshotMetadata,
)
from support.actors import is_stopped, tell_all
from support.persistence import new_rig, was_logged


class Reading:
    def __init__(self, amount):
        self.amount = amount


class Meter(PersistentActor):
    """Adds up `Reading`s in the attribute that `unit` names."""

    persistence_id = "meter"
    retention = Retention(10)
    unit = "litres"
    litres = millilitres = 0
    failure = None

    def __init__(self, attributes):
        for name in attributes:
            setattr(self, name, attributes[name])

    def receive_command(self, command):
        if command == "read":
            self.reply(getattr(self, self.unit))
        elif type(command) is int:
            self.persist(Reading(command), self.receive_recover)
        elif callable(command):
            command(self)

    def receive_recover(self, event):
        setattr(self, self.unit, getattr(self, self.unit) + event.amount)

    def on_recovery_failure(self, error):
        self.failure = error


class PlainMeter(Meter):
    def snapshot_state(self):
        return getattr(self, self.unit)

    def receive_snapshot(self, snapshot):
        setattr(self, self.unit, snapshot.data)


def to_millilitres(fields):
    return {"amount": 1000 * fields["amount"]}


def boot(rig, kind, commands=(), event_version=1, **attributes):
    """One run of some firmware. Gives the total, or what recovery failed with."""
    codec.register(Reading, "reading", event_version, {1: to_millilitres})
    try:
        rig.reboot()
        actor = kind(attributes)
        ref = rig.spawn(lambda: actor)
        tell_all(rig.system, ref, *commands)
        return actor.failure if is_stopped(rig.system, ref) else rig.ask(ref, "read")
    finally:
        codec.unregister(Reading)


def after_litres(count, kind, **attributes):
    rig = new_rig()
    assert boot(rig, kind, [1] * count, **attributes) == count
    return rig


def expect_error(outcome, *parts):
    assert isinstance(outcome, SnapshotError), outcome
    assert all(part in str(outcome) for part in parts), outcome


LITRES = {"snapshot_fields": ("litres",)}
MILLILITRES = {"snapshot_fields": ("millilitres",), "unit": "millilitres"}
RENAMING = {
    "snapshot_version": 2,
    "snapshot_upgrades": {1: lambda old: {"millilitres": 1000 * old["litres"]}},
    "event_version": 2,
}
RENAMING.update(MILLILITRES)


def test_fields_are_upgraded_and_a_rollback_works_until_something_new_is_stored():
    rig = after_litres(105, Meter, **LITRES)
    assert boot(rig, Meter, **RENAMING) == 105_000 and rig.toolbox.logged == []
    assert boot(rig, Meter, **LITRES) == 105
    assert boot(rig, Meter, [1] * 5, **RENAMING) == 105_005
    expect_error(boot(rig, Meter, **LITRES), "snapshot 110", "version 2 by newer")
    assert boot(rig, Meter, **RENAMING) == 105_005


def test_upgrades_are_chained_and_serve_snapshot_state_too():
    rig = after_litres(105, PlainMeter)
    upgrades = {1: lambda old: old * 10, 2: lambda old: old * 100}
    total = boot(rig, PlainMeter, (), 2, snapshot_version=3, snapshot_upgrades=upgrades)
    assert total == 105_000


def test_an_upgrade_takes_an_actor_from_snapshot_state_to_fields():
    rig = after_litres(105, PlainMeter)
    outcome = boot(rig, Meter, **LITRES)
    expect_error(
        outcome, "snapshot 100 of 'meter'", "are (litres)", "snapshot_upgrades"
    )
    moved = dict(LITRES, snapshot_version=2, retention=None)
    moved["snapshot_upgrades"] = {1: lambda litres: {"litres": litres}}
    assert boot(rig, Meter, [1] * 110, **moved) == 215
    assert boot(rig, Meter, **moved) == 215


def test_a_snapshot_with_other_names_is_never_applied():
    for fields in ("millilitres",), ("litres", "millilitres"), ():
        rig = after_litres(25, Meter, **LITRES)
        outcome = boot(rig, Meter, snapshot_fields=fields)
        expect_error(
            outcome, "snapshot 20 of 'meter' holds (litres)", ", ".join(fields)
        )
        assert boot(rig, Meter, **LITRES) == 25


def test_receive_snapshot_is_never_given_a_snapshot_of_fields():
    rig = after_litres(25, Meter, **LITRES)
    expect_error(boot(rig, PlainMeter), "snapshot 20", "taken by snapshot_fields")


def test_a_missing_or_faulty_upgrade_names_the_snapshot():
    for upgrades, text in (
        (None, "needs snapshot_upgrades[1]"),
        (
            {1: lambda old: old["gallons"]},
            "cannot be upgraded from version 1: KeyError",
        ),
        ({1: lambda old: {"liters": 1}}, "Correct snapshot_upgrades"),
    ):
        rig = after_litres(25, Meter, **LITRES)
        outcome = boot(
            rig, Meter, snapshot_version=2, snapshot_upgrades=upgrades, **LITRES
        )
        expect_error(outcome, "snapshot 20 of 'meter'", text)


def test_a_full_replay_replaces_an_outdated_snapshot_while_every_event_exists():
    rig = after_litres(105, Meter, retention=None, **LITRES)
    for boot_nr in 1, 2:
        assert boot(rig, Meter, (), 2, retention=None, **MILLILITRES) == 105_000
        assert was_logged(rig, "every event", "snapshot 100") == (boot_nr == 1)


def test_a_full_replay_does_not_replace_an_outdated_snapshot_saved_by_hand():
    def save(actor):
        actor.save_snapshot(actor.litres)

    rig = new_rig()
    boot(rig, PlainMeter, [1, 1, save], retention=None)
    expect_error(boot(rig, PlainMeter, (), 2, retention=None), "snapshot 2 of 'meter'")
    assert (
        boot(rig, PlainMeter, (), 2, retention=None, snapshot_is_optional=True) == 2000
    )


def test_a_snapshot_from_before_an_event_class_changed_is_not_taken_as_it_is():
    for count in 100, 105:
        for kind, attributes in (PlainMeter, {}), (Meter, LITRES):
            rig = after_litres(count, kind, **attributes)
            outcome = boot(rig, kind, (), 2, **attributes)
            expect_error(
                outcome, "snapshot 100", "version 1 of the event class 'reading'"
            )


def test_a_snapshot_that_notes_no_class_versions_is_dated_by_its_events():
    for count in 100, 105:
        for stored_version in 1, 2:
            rig = new_rig()
            codec.register(Reading, "reading", stored_version)
            events = [
                PersistentRepr("meter", n, Reading(1)) for n in range(91, count + 1)
            ]
            rig.wait(rig.journal.write_messages(events, 0))
            rig.wait(rig.journal.delete_messages_to("meter", 90))
            metadata = SnapshotMetadata("meter", 100, 0, {"kept": [90]})
            rig.wait(rig.snapshots.save_snapshot(metadata, 100))
            outcome = boot(rig, PlainMeter, (), 2)
            if stored_version == 2:
                assert outcome == count
            else:
                expect_error(outcome, "snapshot 100", "'reading', which is now at 2")


def test_a_new_version_of_a_class_that_the_actor_never_stored_keeps_its_snapshot():
    class Other:
        pass

    rig = after_litres(25, PlainMeter)
    codec.register(Other, "other", 2)
    try:
        assert boot(rig, PlainMeter) == 25 and rig.toolbox.logged == []
    finally:
        codec.unregister(Other)


def test_a_snapshot_made_of_registered_classes_upgrades_itself():
    class Wrapping(Meter):
        def snapshot_state(self):
            return [Reading(self.litres)]

        def receive_snapshot(self, snapshot):
            self.litres = snapshot.data[0].amount

    assert boot(after_litres(25, Wrapping), Wrapping, (), 2) == 25_000
