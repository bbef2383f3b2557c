"""What a check says of changes to a persistent actor."""

from concurrent.futures import ThreadPoolExecutor

from checked_apps import (
    METER,
    NO_OLD_CODE,
    check,
    edited,
    meter_journal,
    said,
    with_more,
    written_by,
)

ADD = "self.litres += event.litres"
FIRST_VALUE = "    litres = 0\n"
VERSION_2 = '"reading", version=2, upgrades={1: lambda old: %s})'


def test_constants_new_fields_refs_timers_and_commands_are_no_differences():
    old = edited(METER, FIRST_VALUE, FIRST_VALUE + "    limit = 5\n")
    new = edited(
        with_more(old, "meter.tell(7)"),
        "limit = 5",
        "limit = 6\n    def on_recovery_completed(self):\n"
        "        self.start_timer('tick', 1, 100, repeat=True)",
        ADD,
        ADD + "\n        self.last = event.litres, self.ref, object(), lambda: 0",
    )
    findings = check(new, old, meter_journal(130))
    assert said(findings) == {}
    assert findings.summary == "1 actor replays as before (30 events)"


def test_checks_in_several_threads_each_give_their_own_differences():
    def with_factor(factor):
        new = edited(METER, ADD, f"{ADD} * {factor}")
        return said(check(new, METER, journal))

    journal = meter_journal(3)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(with_factor, [2, 3])) == [
            {
                "differences": [
                    f"the actor 'meter' recovers litres as {n}, and the old code as 6"
                ]
            }
            for n in (12, 18)
        ]


def test_state_from_the_clock_is_a_note_and_not_a_difference():
    old = "import time\n" + edited(
        METER, ADD, ADD + "\n        self.seen = time.time()"
    )
    new = edited(old, "import time\n", "import time\ntime.sleep(5)\n")
    assert said(check(new, old, meter_journal(3))) == {
        "notes": [
            "not compared: 'seen' of the actor 'meter', which the old code takes from "
            "the clock or from random numbers"
        ]
    }


def test_a_removed_field_that_held_state_is_a_note():
    old = edited(METER, ADD, ADD + "\n        self.last = event.litres")
    assert said(check(METER, old, meter_journal(3))) == {
        "notes": [
            "the actor 'meter' no longer has last, which the old code recovers as 2"
        ]
    }


def test_a_renamed_persistence_id_is_a_difference():
    new = edited(METER, '"meter"', '"water"')
    assert said(check(new, METER, meter_journal(3))) == {
        "differences": [
            "the actor 'meter' is stored, and the new code no longer reads it. Under "
            "another name it starts afresh"
        ]
    }


def test_an_event_that_cannot_be_applied_fails_with_the_apps_own_line():
    new = edited(
        METER,
        ADD,
        "self.litres += event.ml",
        "spawn(Meter)",
        "spawn(perdure.backoff_on_stop(Meter, 100, 1000))",
    )
    findings = check(new, METER, meter_journal(3))
    assert findings.failures == [
        "the actor 'meter' could not recover at event 1: AttributeError: 'Reading' "
        "object has no attribute 'ml'\nmain.py, line 20: self.litres += event.ml"
    ]
    assert (findings.summary, list(said(findings))) == ("1 failure", ["failures"])


def test_an_unknown_class_fails_even_without_the_old_code():
    new = edited(METER, '"reading"', '"litres"')
    assert said(check(new, None, meter_journal(3))) == {
        "failures": [
            "the actor 'meter' could not recover at event 1: JournalError: event 1 of "
            "'meter': class 'reading' is not registered; give it to codec.register()"
        ],
        "notes": [NO_OLD_CODE],
    }


def test_an_upgrade_that_raises_fails_with_its_line():
    new = edited(METER, '"reading")', VERSION_2 % "old['ml']")
    [failure] = check(new, METER, meter_journal(3)).failures
    assert failure.split("\n") == [
        "the actor 'meter' could not recover at event 1: JournalError: event 1 of "
        "'meter': cannot restore 'reading' from version 1: KeyError('ml')",
        "main.py, line 9: codec.register(Reading, " + VERSION_2 % "old['ml']",
    ]


def test_a_snapshot_with_other_fields_fails_though_its_events_are_still_there():
    new = edited(METER, '("litres",)', '("litres", "peak")\n    peak = 0')
    assert said(check(new, METER, meter_journal(130))) == {
        "failures": [
            "the actor 'meter' replayed every event, in place of a snapshot (which works "
            "only until old events are deleted): OutdatedSnapshot: snapshot 100 of "
            "'meter' holds (litres), but snapshot_fields are (litres, peak). Raise "
            "snapshot_version, and convert it in snapshot_upgrades."
        ]
    }


def test_a_failure_that_the_old_code_has_too_is_a_note_and_its_fix_passes():
    broken = edited(METER, ADD, "raise ValueError('no')")
    what = "the actor 'meter' could not recover at event 1"
    assert said(check("\n" + broken, broken, meter_journal(3))) == {
        "notes": [f"could not be checked: {what}, as with the old code: ValueError: no"]
    }
    assert said(check(METER, broken, meter_journal(3))) == {
        "notes": [f"not compared: in the old code, {what}: ValueError: no"]
    }


def test_a_higher_snapshot_version_cannot_be_rolled_back():
    more = "    snapshot_version = 2\n    snapshot_upgrades = {1: lambda old: old}\n"
    new = edited(METER, FIRST_VALUE, FIRST_VALUE + more)
    assert said(check(new, METER, meter_journal(130))) == {
        "irreversible": [
            "with the old code again, the actor 'meter' could not recover: SnapshotError: "
            "snapshot 130 of 'meter' was stored as version 2 by newer firmware; this "
            "knows up to 1"
        ]
    }


def test_a_higher_class_version_cannot_be_rolled_back_though_none_is_stored_yet():
    new = edited(METER, '"reading")', VERSION_2 % "old")
    assert check(new, METER, meter_journal(3)).irreversible == [
        "with the old code again, the actor 'meter' replayed every event, in place of a "
        "snapshot (which works only until old events are deleted): OutdatedSnapshot: "
        "snapshot 3 of 'meter' dates from version 2 of the event class 'reading', which "
        "is now at 1",
        "the old code cannot read version 2 of the class 'reading', once the new code "
        "has stored one",
    ]


def test_a_plain_event_that_the_old_code_cannot_apply_cannot_be_rolled_back():
    new = edited(
        METER,
        "        " + ADD,
        "        self.litres += getattr(event, 'litres', 0)\n"
        "    def on_recovery_completed(self):\n"
        "        self.start_timer('boot', 0, 5000)",
        "Reading(litres), self",
        "'booted', self",
    )
    assert said(check(new, METER, meter_journal(3))) == {
        "irreversible": [
            "with the old code again, the actor 'meter' could not recover at event 4: "
            "AttributeError: 'str' object has no attribute 'litres'"
        ]
    }


KINDS = edited(
    METER,
    '    persistence_id = "meter"',
    "    def __init__(self, identity):\n        self.persistence_id = 'm/' + identity",
    "journal_kib=64",
    "{'meter': Meter}, {'meter': lambda identity: 'north'}",
    "meter = system.spawn(Meter)\n",
    "",
)
CLUSTER = b'{"node_name": "north", "cluster": {"name": "farm", "uart": 1}}'


def test_a_cluster_kind_is_activated_for_each_of_its_ids():
    more = "for x in 'a b', 'c': system.spawn(lambda x=x: Meter(x)).tell(2)"
    journal = written_by(with_more(KINDS, more), CLUSTER)
    new = edited(
        KINDS,
        "'north'",
        "'north' if identity == 'c' else 'south'",
        ADD,
        ADD + " * len(self.persistence_id) // 5",
    )
    assert said(check(new, KINDS, journal, CLUSTER)) == {
        "differences": [
            "the actor 'm/a b' moves its home from 'north' to 'south', and its events stay behind",
            "the actor 'm/c' recovers litres as 1, and the old code as 2",
        ]
    }


def test_an_id_that_is_named_after_the_node_is_found_by_the_boards_name_or_its_own():
    old = edited(METER, '"meter"', "perdure.device.current_settings().node_name")
    journal = written_by(with_more(old, "meter.tell(2)"), chip_id="e66038b7136a282f")
    for board in {}, {"node_name": "node-e66038b7136a282f"}:
        findings = check(old, None, journal, **board)
        assert findings.summary == "1 actor replays (1 event)"
    assert said(check(old, None, journal, chip_id=b"other"))["notes"][0] == (
        "could not be checked: the journal has 'node-e66038b7136a282f', which the app "
        "did not read at its start"
    )


def test_a_journal_on_jetstream_is_a_note():
    nats = b'{"nats": {"servers": ["nats://127.0.0.1:1"], "journal": "jetstream"}}'
    assert said(check("\n" + METER, METER, b"\xff" * 65_536, nats)) == {
        "notes": [
            "could not be checked: the actors' journal is on JetStream, which is not replayed"
        ]
    }
