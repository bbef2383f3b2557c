"""`Engine`, the log's own interface, which needs neither actors nor persistence."""

from perdure import codec
from perdure.errors import JournalError, SequenceMismatch
from perdure.flash import Engine, Event, FlashStore
from perdure.testkit import SimulatedFlash
from support.checks import raises
from support.flash_model import finish, replay


def event(number, value, writer="counter"):
    return Event(number, codec.encode(value), writer, b"")


def test_appended_events_are_read_back_after_a_reboot_by_an_engine_or_a_journal():
    flash = SimulatedFlash(8)
    engine = Engine(flash)
    events = [event(1, 3), event(2, 5), event(3, [8], "another writer")]
    engine.wait(engine.append("litres", events[:2]))
    engine.wait(engine.append("litres", events[2:]))
    engine = Engine(flash)
    assert engine.wait(engine.read("litres", 1, 9, 9)) == events
    assert engine.wait(engine.read("litres", 2, 9, 1)) == events[1:2]
    assert engine.wait(engine.highest("litres")) == 3
    assert engine.wait(engine.names()) == ["litres"]
    assert replay(FlashStore(flash), "litres") == [3, 5, [8]]


def test_an_append_with_wrong_numbers_is_refused_and_stores_nothing():
    flash = SimulatedFlash(8)
    engine = Engine(flash)
    engine.wait(engine.append("litres", [event(1, 3)]))
    before = flash.image()
    for numbers in (1,), (3,), (2, 4), (2, 2):
        with raises(SequenceMismatch):
            engine.wait(engine.append("litres", [event(each, 0) for each in numbers]))
    assert flash.image() == before
    engine.wait(engine.append("litres", [event(7, 0)], after=1))
    assert engine.wait(engine.highest("litres")) == 7


def test_an_id_whose_old_events_are_expendable_never_fills_the_region():
    engine = Engine(SimulatedFlash(8))
    for number in range(1, 201):
        engine.wait(engine.append("soil", [event(number, bytes(400))]))
        if number % 10 == 0:
            engine.wait(engine.mark_expendable("soil", number))
    evicted = engine.wait(engine.deleted_to("soil"))
    kept = engine.wait(engine.read("soil", 1, 200, 200))
    assert 100 < evicted < 190
    assert [each.sequence_nr for each in kept] == list(range(evicted + 1, 201))


def test_waiting_inside_a_callback_of_the_device_raises_rather_than_hangs():
    flash = SimulatedFlash(8)
    engine = Engine(flash)
    program, waited = flash.writeblocks, []

    def with_a_callback(*arguments):
        flash.writeblocks = program
        waited.append(engine.highest("litres"))
        with raises(JournalError, "cannot wait"):
            engine.wait(waited[0])
        program(*arguments)

    flash.writeblocks = with_a_callback
    engine.wait(engine.append("litres", [event(1, 3)]))
    assert finish(waited[0]) == 1
