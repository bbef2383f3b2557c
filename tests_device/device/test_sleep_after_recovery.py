from perdure.device import deep_sleep
from perdure.persistence import PersistentActor
from perdure.testkit import Rig


class SlowLogger(PersistentActor):
    persistence_id = "log"

    def receive_command(self, reading):
        self.persist(reading, lambda reading: None)

    def receive_recover(self, reading):
        self.system.toolbox.advance(500)


class RestlessLogger(SlowLogger):
    def receive_command(self, reading):
        self.system.toolbox.advance(500)
        self.persist(reading, self.ref.tell)


def test_a_recovery_of_over_thirty_seconds_ends_before_the_board_sleeps():
    rig = Rig(quiet=True)
    logger = rig.spawn(SlowLogger)
    for reading in range(100):
        logger.tell(reading)
    rig.system.run_until_idle()

    system = rig.reboot()
    system.spawn(SlowLogger).tell(100)
    deep_sleep(system, 1000)
    assert system.toolbox.now_ms() >= 50_000

    rig.reboot()
    assert rig.events("log") == list(range(101))


def test_an_actor_that_stores_without_end_does_not_keep_the_board_awake():
    system = Rig(quiet=True).system
    system.spawn(RestlessLogger).tell(0)
    deep_sleep(system, 1000)
    assert 30_000 <= system.toolbox.now_ms() < 32_000
