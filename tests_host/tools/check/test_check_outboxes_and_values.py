"""What a check says of outboxes, followers and the store's values."""

import functools

from checked_apps import (
    METER,
    MQTT,
    check,
    edited,
    meter_journal,
    said,
    with_more,
    written_by,
)

REPORTING = with_more(
    METER,
    """
    def to_message(event):
        return "litres", str(event.payload.litres)
    system.spawn(lambda: Outbox("meter", system.mqtt.destination(to_message), "mqtt"))
    """,
)
RECEIVER = """
class Receiver(perdure.Actor):
    def receive(self, event):
        pass
receiver = system.spawn(Receiver)
"""
VALUES = """\
import perdure

store = perdure.open_store()
litres = store.counter("litres")
config = store.dict("config", {"minutes": 10})
# more
"""
NO_LONGER_READ = " is stored, and the new code no longer reads it. Under another name it starts afresh"


@functools.cache
def values_journal():
    return written_by(with_more(VALUES, "litres.add(3); config['minutes'] = '5 min'"))


def test_a_backlog_behind_a_snapshot_goes_through_to_message():
    findings = check("\n" + REPORTING, REPORTING, meter_journal(130), MQTT)
    assert said(findings) == {}
    assert findings.summary == "1 actor and 1 outbox replay as before (160 events)"

    new = edited(REPORTING, "event.payload.litres", "1 // (event.sequence_nr - 70)")
    assert check(new, REPORTING, meter_journal(130), MQTT).failures == [
        "the outbox 'mqtt' of 'meter' stops at event 70 of 'meter', which cannot be "
        "published: ZeroDivisionError: integer division or modulo by zero\n"
        'main.py, line 25: return "litres", str(1 // (event.sequence_nr - 70))'
    ]


def test_a_renamed_outbox_would_send_its_events_again():
    journal = written_by(
        with_more(REPORTING, "meter.tell(2); system.run_for(10); system.shutdown()"),
        MQTT,
    )
    new = edited(REPORTING, '"mqtt"', '"broker"')
    assert said(check(new, REPORTING, journal, MQTT)) == {
        "differences": [
            "the outbox 'broker' of 'meter' has no saved offset, and would send again "
            "1 event that the outbox 'mqtt' has sent"
        ],
        "notes": [
            "the outbox 'mqtt' of 'meter' no longer runs. The journal keeps events for "
            "it until the app calls Outbox.forget"
        ],
    }


def test_a_destination_that_confirms_nothing_is_a_note():
    new = with_more(METER, RECEIVER + "system.spawn(lambda: Outbox('meter', receiver))")
    assert said(check(new, METER, meter_journal(3))) == {
        "notes": [
            "the outbox 'outbox' of 'meter' has no saved offset, and will send 3 stored events",
            "could not be checked: the destination of the outbox 'outbox' of 'meter' left "
            "3 events unconfirmed",
        ]
    }


def test_a_follower_that_raises_on_a_stored_event_fails():
    new = with_more(
        METER,
        edited(RECEIVER, "pass", "event.payload.ml")
        + "follow(system, 'meter', receiver)",
    )
    assert said(check(new, METER, meter_journal(3)))["failures"] == [
        "the actor Receiver fails on event 1 of 'meter': AttributeError: 'Reading' object "
        "has no attribute 'ml'"
    ]


def test_a_value_that_is_opened_as_another_kind_fails():
    findings = check(edited(VALUES, ".counter(", ".log("), VALUES, values_journal())
    assert list(said(findings)) == ["failures"]
    assert findings.failures == [
        "the log 'litres' cannot be opened: ValueError: 'litres' is a counter, not a log\n"
        'main.py, line 4: litres = store.log("litres")'
    ]


def test_a_renamed_counter_is_a_difference_and_one_that_is_opened_later_is_not():
    renamed = edited(VALUES, '"litres"', '"total"')
    assert said(check(renamed, VALUES, values_journal())) == {
        "differences": ["the counter 'litres'" + NO_LONGER_READ]
    }
    later = edited(VALUES, "litres = ", "litres = lambda: ")
    findings = check(later, VALUES, values_journal())
    assert (said(findings), findings.summary) == ({}, "2 values replay as before")


def test_an_error_in_main_fails_if_a_stored_value_causes_it_even_behind_a_reset():
    more = """
    import machine
    try:
        config["minutes"] + 1
    except Exception:
        machine.reset()
    """
    assert said(check(with_more(VALUES, more), VALUES, values_journal())) == {
        "failures": [
            'main.py fails: TypeError: can only concatenate str (not "int") to str'
        ]
    }


def test_a_stored_control_that_is_renamed_or_out_of_range_is_a_difference():
    old = """\
import perdure
from perdure.homeassistant import Device

system = perdure.boot()
garden = Device(system)
minutes = garden.number("minutes", min=1, max=60, default=10)
lawn = garden.switch("lawn")
# more
system.run_forever()
"""
    journal = written_by(with_more(old, "minutes.set(45); lawn.set(True)"), MQTT)
    new = edited(old, "max=60", "max=30", '"lawn"', '"grass"')
    assert said(check(new, old, journal, MQTT)) == {
        "differences": [
            "the control 'number/minutes' starts as 10, since the new code does not allow "
            "the stored 45",
            "the control 'switch/lawn'" + NO_LONGER_READ,
        ]
    }


def test_a_renamed_counter_is_found_though_both_versions_stop_at_their_hardware():
    old = with_more(VALUES, "raise OSError('no sensor')")
    findings = check(edited(old, '"litres"', '"total"'), old, values_journal())
    assert findings.differences == ["the counter 'litres'" + NO_LONGER_READ]
