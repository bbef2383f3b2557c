from nats_support import Member, Tally, fresh_name

from perdure import Actor
from perdure.flash import FlashStore
from perdure.nats import NatsOutbox, SourceTaken
from perdure.persistence import OutboxGap, Retention
from perdure.testkit import PowerCut, SimulatedFlash


class Board(Member):
    """One boot of a board that keeps a tally on `flash`, and ships it."""

    def __init__(self, flash, namespace, online=True, source="north", retention=None):
        flash.power_on()
        super().__init__(namespace, local=FlashStore(flash, flash.program_size))
        self.client.link_up = lambda: online
        self.source = source
        self.heard = []
        listener = self.system.spawn(lambda: Listener(self.heard))
        for kind in SourceTaken, OutboxGap:
            self.system.event_stream.subscribe(listener, kind)
        self.system.spawn(lambda: NatsOutbox("p", self.journal, source, resend_ms=20))
        self.tally = self.system.spawn(lambda: Tally(None, retention))

    def __exit__(self, *exception):
        self.client.close()  # And no shutdown: the power is gone.

    def count(self, values):
        for value in values:
            self.ask(self.tally, value)

    def shipped(self, count):
        highest = self.journal.highest_sequence_nr
        self.until(lambda: self.wait(highest(self.source)) >= count)
        return self.payloads(self.source)


class Listener(Actor):
    def __init__(self, heard):
        self.receive = heard.append


def test_each_event_arrives_once_after_outages_and_reboots():
    flash, namespace = SimulatedFlash(16), fresh_name()
    for boot, online in enumerate([False, True, False, False, True, True]):
        with Board(flash, namespace, online, retention=Retention(10)) as board:
            board.count(range(20 * boot, 20 * boot + 20))
            if online:
                assert board.shipped(20 * boot + 20) == list(range(20 * boot + 20))
            assert board.heard == []
    # What has been shipped makes room.
    assert FlashStore(flash, flash.program_size).journal.deleted_to("p").poll() >= 60


def test_each_event_arrives_once_wherever_the_power_is_cut():
    flash, namespace = SimulatedFlash(16), fresh_name()
    for operations in range(1, 40, 3):
        with Board(flash, namespace) as board:
            flash.cut_power(operations)
            try:
                board.count(range(len(board.ask(board.tally, "read")), 9999))
            except PowerCut:
                pass
    with Board(flash, namespace) as board:
        count = len(board.ask(board.tally, "read"))
        assert count > 100 and board.shipped(count) == list(range(count))
        assert board.heard == []


def test_a_wiped_board_is_told_so_and_loses_nothing():
    namespace = fresh_name()
    with Board(SimulatedFlash(16), namespace) as board:
        board.count([1, 1, 1])
        board.shipped(3)
    # The same readings under the same numbers: first fewer than before, then more.
    flash = SimulatedFlash(16)
    for readings in [1, 1], [1, 1, 1]:
        with Board(flash, namespace, online=False) as board:
            board.count(readings)
        with Board(flash, namespace) as board:
            board.until(lambda: board.heard)  # noqa: B023
            assert type(board.heard[0]) is SourceTaken
            assert "give its outbox a new source" in board.logged[-1]
            assert board.payloads("north") == [1, 1, 1]
    with Board(flash, namespace, source="north 2") as board:
        assert board.shipped(5) == [1] * 5


def test_a_server_that_lost_its_stream_gets_what_the_board_still_has():
    with Board(SimulatedFlash(16), fresh_name()) as board:
        board.count(range(3))
        board.shipped(3)
        stream = board.journal._stream
        board.wait(board.journal._run(stream.api("STREAM.DELETE")))
        board.count([3])
        assert board.shipped(4) == [0, 1, 2, 3]


def test_events_deleted_before_the_first_shipment_are_reported_once():
    flash, namespace = SimulatedFlash(16), fresh_name()
    with Member(local=FlashStore(flash, flash.program_size)) as early:
        tally = early.system.spawn(lambda: Tally(None, Retention(5, 1)))
        for number in range(7):
            early.ask(tally, number)
    with Board(flash, namespace) as board:
        assert board.shipped(7) == [5, 6]
        assert [(g.from_sequence_nr, g.to_sequence_nr) for g in board.heard] == [(1, 5)]


def test_an_event_that_the_server_refuses_stops_the_outbox_and_loses_no_event():
    with Board(SimulatedFlash(16), fresh_name()) as board:
        board.count([0])
        board.shipped(1)
        stream = board.journal._stream

        def limit_messages(size):
            config = board.wait(board.journal._run(stream.api("STREAM.INFO")))["config"]
            config["max_msg_size"] = size
            board.wait(board.journal._run(stream.api("STREAM.UPDATE", config)))

        limit_messages(500)
        board.count(["x" * 1500, 2])
        board.until(lambda: "cannot ship 'p' yet" in "".join(board.logged))
        board.system.run_for(100)
        assert board.payloads("north") == [0] and "xxx" not in "".join(board.logged)
        limit_messages(-1)
        assert board.shipped(3) == [0, "x" * 1500, 2] and board.heard == []
