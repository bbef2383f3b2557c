"""An actor with `snapshot_fields` can store more events than its stream has room
for."""

import pytest
from on_nats.nats_support import MAX, Member, events

from dev.servers import NatsServer
from perdure.nats.jetstream import Stream
from perdure.persistence import JournalFull, PersistentActor, PersistentRepr

ROOM = 120_000
LIMITS = {
    "server": f"jetstream {{max_file_store: {ROOM}}}",
    "account": f"accounts {{A {{jetstream {{max_file: {ROOM}}}, "
    "users: [{user: u, password: p}]}}",
    "share": f"accounts {{A {{jetstream {{max_file: {4 * ROOM}, "
    "max_bytes_required: true}, users: [{user: u, password: p}]}}",
    "stream": "",
}


class Meter(PersistentActor):
    snapshot_fields = ("litres",)
    litres = replayed = 0

    def __init__(self, name):
        self.persistence_id = name

    def receive_command(self, litres):
        if litres:
            self.persist(litres, self.on_stored)
        else:
            self.reply((self.litres, self.replayed))

    def on_stored(self, litres):
        self.litres += litres
        self.reply(self.litres)

    def receive_recover(self, litres):
        self.litres += litres
        self.replayed += 1


@pytest.fixture(params=LIMITS)
def boot(request, tmp_path):
    with NatsServer(tmp_path, extra=LIMITS[request.param]) as server:

        def boot():
            return Member("farm", server.url, user="u", password="p")

        if request.param == "stream":
            with boot() as m:
                ours = m.journal
                config = {"discard": "new", "max_bytes": ROOM}
                stream = Stream(
                    m.client, ours._stream.name, [ours._prefix + "*"], **config
                )
                m.wait(ours._run(stream.api("STREAM.INFO")))
        yield boot


def count(member, name, litres):
    """Returns what the meter had recovered, and from how many events."""
    meter = member.system.spawn(lambda: Meter(name))
    recovered = member.ask(meter, 0)
    for _ in range(litres):
        member.ask(meter, 1)
    return recovered


def fill(member, name):
    """Fills the stream with events that nothing may delete. Returns how many."""
    number = 0
    for size in 4000, 0:
        with pytest.raises(JournalFull):
            while True:
                event = PersistentRepr(name, number + 1, bytes(size))
                member.wait(member.journal.write_messages([event]))
                number += 1
    return number


def test_a_meter_counts_on_through_reboots_with_short_recoveries(boot):
    for boots in range(6):
        with boot() as m:
            litres, replayed = count(m, "meter", 450)
            assert litres == 450 * boots and replayed <= 125
            assert m.logged == []
    with boot() as m:
        # Most of the room is still history, and all of that can be read.
        deleted = m.wait(m.journal.deleted_to("meter"))
        assert len(m.payloads("meter")) == 2700 - deleted and 1000 < deleted < 2400
        assert m.wait(m.journal.persistence_ids()) == ["meter"]


def test_the_expendable_events_of_a_stopped_actor_are_evicted_when_the_stream_is_full(
    boot,
):
    with boot() as m:
        m.wait(m.journal.write_messages(events(1, name="oldest")))
        count(m, "meter", 450)
    with boot() as m:
        kept = fill(m, "log")
        assert 200 <= m.wait(m.journal.deleted_to("meter")) <= 400
        assert len(m.payloads("log")) == kept and m.payloads("oldest") == ["e1"]
        # Deleting needs no room, and then there is some for a claim.
        m.wait(m.journal.delete_messages_to("log", 2))
        assert count(m, "meter", 1)[0] == 450


def test_the_expendable_mark_can_be_lowered_when_there_is_no_room(boot):
    with boot() as m:
        for number in range(1, 11):
            m.wait(m.journal.write_messages(events(number)))
        m.wait(m.journal.mark_expendable("p", 10))
        reclaimers, m.client._reclaimers = m.client._reclaimers, ()
        fill(m, "log")
        m.wait(m.journal.mark_expendable("p", 0))
        m.client._reclaimers = reclaimers
        fill(m, "another log")
        assert len(m.wait(m.journal.replay_messages("p", 1, MAX, MAX))) == 10


def skip_ahead(member, minutes):
    """Run with the system's clock that far on, a second at a time."""
    toolbox = member.system.toolbox
    now_ms = toolbox.now_ms
    for second in range(60 * minutes):
        toolbox.now_ms = lambda second=second: now_ms() + 1000 * second
        member.system.run_until_idle()


def test_an_actor_waits_out_an_outage_at_its_start_and_in_a_write(nats_server):
    nats_server.kill()
    with Member(url=nats_server.url) as m:
        meter = m.system.spawn(lambda: Meter("meter"))
        for litres in 5, 10:
            meter.tell(5)
            skip_ahead(m, minutes=5)
            nats_server.start()
            assert m.ask(meter, 0)[0] == litres
            nats_server.kill()
        # A shutdown does not wait for ever.
        meter.tell(5)
        skip_ahead(m, minutes=1)
        m.system.stop(m.system.user_guardian)
        skip_ahead(m, minutes=1)
        assert m.system.is_finished
