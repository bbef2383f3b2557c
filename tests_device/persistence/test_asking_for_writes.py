from perdure import DeadLetter, backoff_on_stop
from perdure.persistence import JournalError, JournalFull, WriteRejected
from support.actors import subscriber
from support.checks import raises
from support.persistence import Clerk, clerk, new_rig, persisting


def outcome(rig, ref, command):
    """Asks, and returns or raises the result without advancing the clock."""
    future = ref.ask(command)
    rig.system.run_until_idle()
    return future.poll()


def test_an_ask_whose_write_is_rejected_fails_at_once_with_the_rejection():
    rig = new_rig()
    ref = rig.spawn(backoff_on_stop(lambda: Clerk([]), 100, 1000))
    rig.journal.fail("write_messages", JournalFull("no room"))
    with raises(JournalFull, "no room"):
        outcome(rig, ref, persisting("a"))
    with raises(WriteRejected, "event 2 of 'p'"):
        outcome(rig, ref, persisting(object()))
    assert rig.system.scheduler.alarms == []


def test_an_ask_does_not_fail_if_on_persist_rejected_replies_or_persists_again():
    class Polite(Clerk):
        def on_persist_rejected(self, error, event):
            if event == "again":
                self.persist("second", self.reply)
            else:
                self.reply("sorry")

    rig = new_rig()
    ref = clerk(rig, Polite)[0]
    for event, reply in ("once", "sorry"), ("again", "second"):
        rig.journal.fail("write_messages", JournalFull("no room"))
        assert outcome(rig, ref, persisting(event)) == reply


def test_each_ask_behind_a_write_that_fails_gets_the_error_at_once():
    rig = new_rig()
    ref = clerk(rig)[0]
    rig.journal.fail("write_messages", JournalError("it broke"))
    futures = [ref.ask(lambda actor: actor.persist_async(1, actor.reply)) for _ in "ab"]
    rig.system.run_until_idle()
    for future in futures:
        with raises(JournalError, "it broke"):
            future.poll()


def test_persisting_dead_letters_and_replying_to_no_sender_does_not_loop():
    class Recorder(Clerk):
        def receive_command(self, letter):
            self.persist("lost one", self.reply)

    rig = new_rig()
    letters = subscriber(rig.system, DeadLetter)
    rig.system.event_stream.subscribe(clerk(rig, Recorder)[0], DeadLetter)
    gone = rig.probe().ref
    rig.system.stop(gone)
    rig.system.run_until_idle()
    gone.tell("first")
    assert len(letters.take()) == 1 and rig.events("p") == ["lost one"]
