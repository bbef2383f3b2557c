import asyncio

from perdure.persistence import PersistentActor
from perdure.testkit import Rig


class Thermometer(PersistentActor):
    persistence_id = "thermometer"

    def __init__(self, seen, at_start=False):
        self.seen = seen
        self.at_start = at_start

    def pre_start(self):
        if self.at_start:
            self.run_async(self.measure())

    async def measure(self):
        await asyncio.sleep(0.75)
        self.seen.append("measured")
        return 21

    def receive_command(self, command):
        if command == "measure":
            self.run_async(self.measure())
        else:
            self.persist(command, self.stored)

    def stored(self, event):
        self.seen.append(event)
        if self.sender:
            self.reply(event)

    def receive_recover(self, event):
        self.seen.append(("recovered", event))


def test_an_outcome_is_a_command_whose_persist_handler_answers_the_asker():
    rig = Rig()
    assert rig.ask(rig.spawn(lambda: Thermometer([])), "measure") == 21
    assert rig.events("thermometer") == [21] and rig.toolbox.now_ms() == 750


def test_an_outcome_waits_for_a_persist_handler():
    rig, seen = Rig(), []
    ref = rig.spawn(lambda: Thermometer(seen))
    release = rig.journal.hold("write_messages")
    ref.tell("measure")
    ref.tell("earlier")
    rig.system.run_for(1000)
    assert seen == ["measured"]
    release()
    rig.system.run_for(10)
    assert seen == ["measured", "earlier", 21]


def test_the_outcome_of_a_call_in_pre_start_waits_for_the_recovery():
    rig, seen = Rig(), []
    rig.ask(rig.spawn(lambda: Thermometer([])), 20)
    rig.reboot()
    rig.journal.delay("highest_sequence_nr", 2000)
    rig.spawn(lambda: Thermometer(seen, at_start=True))
    rig.system.run_for(3000)
    assert [each for each in seen if each != "measured"] == [("recovered", 20), 21]
    assert rig.events("thermometer") == [20, 21]


def test_a_coroutine_does_not_go_on_after_a_rigs_reboot():
    rig, before = Rig(), []
    rig.spawn(lambda: Thermometer(before)).tell("measure")
    rig.system.run_for(500)
    rig.reboot()
    assert rig.ask(rig.spawn(lambda: Thermometer([])), "measure") == 21
    assert before == [] and rig.events("thermometer") == [21]
