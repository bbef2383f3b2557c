"""A logger uploads its backlog over several wakes. Each run of the app is one wake."""

import json

import pytest
from mqtt_apps import until
from on_nats.nats_support import MAX, Member

from support.manual import printed_by, samples

ENTRIES = 300
FILL = f"""
import perdure
soil = perdure.open_store().log("soil")
for moisture in range({ENTRIES}):
    soil.append({{"moisture": moisture}})
print([each.time_ms for each in soil.entries()])
"""
# Each entry takes 6 ms, as on a slow board, so that one wake cannot send them all.
WAKE = """
import perdure, time
from perdure.device import DutyCycle
from perdure.nats import NatsJournal, NatsOutbox
from perdure.persistence import Outbox, PersistentActor

class Wakes(PersistentActor):
    persistence_id = "wakes"
    def receive_command(self, command):
        self.persist(command, self.receive_recover)
    def receive_recover(self, event):
        pass

class Slow(%s):
    def advance_to(self, sequence_nr):
        time.sleep(0.006 * max(0, min(sequence_nr - self.offset, 8)))
        super().advance_to(sequence_nr)
    def post_stop(self):
        super().post_stop()
        print("sent up to", self.offset)

with DutyCycle(60_000, awake_ms=2000):
    perdure.open_store()
    system = perdure.boot()
    system.spawn(Wakes).tell("awake")
    system.spawn(lambda: Slow("soil", %s))
"""
AN_ADC = """
import sys
class machine:
    class ADC:
        def __init__(self, pin): pass
        def read_u16(self): return 512
sys.modules["machine"] = machine
"""


def configure(folder, **settings):
    (folder / "perdure.json").write_text(json.dumps({"node_name": "north", **settings}))


def wakes_to_upload(interpreter, code, folder):
    for wakes in range(1, 40):
        printed = printed_by(interpreter, code, folder)
        assert "Traceback" not in printed
        if f"sent up to {ENTRIES}\n" in printed:
            return wakes
    raise AssertionError(printed)


def test_the_manuals_logger_publishes_each_reading_with_its_time(
    interpreter, mosquitto, tmp_path
):
    settings = json.loads(samples("batteries.md", "json")[0])
    configure(tmp_path, **{**settings, "mqtt": {"broker": mosquitto.url}})
    observer = mosquitto.observe("farm/soil")
    for _ in range(2):
        printed_by(interpreter, AN_ADC + samples("batteries.md")[0], tmp_path)
    times = json.loads(
        printed_by(interpreter, FILL.replace(str(ENTRIES), "0"), tmp_path)
    )
    until(lambda: len(observer.payloads()) >= 2, mosquitto)
    assert [json.loads(each) for each in observer.payloads()] == [
        {"sequence_nr": number, "time_ms": time_ms, "value": {"moisture": 512}}
        for number, time_ms in enumerate(times, 1)
    ]


@pytest.mark.parametrize("journal", ["flash", "jetstream"])
def test_a_backlog_reaches_the_broker_whole_and_in_order_over_several_wakes(
    micropython32, mosquitto, nats_server, tmp_path, journal
):
    nats = {"servers": [nats_server.url], "journal": journal}
    configure(tmp_path, mqtt={"broker": mosquitto.url}, nats=nats)
    times = json.loads(printed_by(micropython32, FILL, tmp_path))
    observer = mosquitto.observe("soil")
    code = WAKE % ("Outbox", 'system.mqtt.json_destination("soil")')
    wakes = wakes_to_upload(micropython32, code, tmp_path)
    until(lambda: len(set(observer.payloads())) == ENTRIES, mosquitto)
    payloads = observer.payloads()
    assert [json.loads(each) for each in dict.fromkeys(payloads)] == [
        {"sequence_nr": at + 1, "time_ms": time_ms, "value": {"moisture": at}}
        for at, time_ms in enumerate(times)
    ]
    assert wakes > 1 and len(payloads) < ENTRIES + wakes


@pytest.mark.parametrize(
    "journal, server",
    [("flash", "NatsJournal(system.nats)"), ("jetstream", "system.journal")],
)
def test_a_backlog_reaches_jetstream_once_and_with_its_times_over_several_wakes(
    micropython32, nats_server, tmp_path, journal, server
):
    configure(tmp_path, nats={"servers": [nats_server.url], "journal": journal})
    times = json.loads(printed_by(micropython32, FILL, tmp_path))
    code = WAKE % ("NatsOutbox", server + ', "north/soil"')
    assert wakes_to_upload(micropython32, code, tmp_path) > 1
    with Member("perdure", nats_server.url) as member:
        events = member.wait(member.journal.replay_messages("north/soil", 1, MAX, MAX))
        assert [(each.timestamp, each.payload) for each in events] == [
            (time_ms, {"moisture": at}) for at, time_ms in enumerate(times)
        ]
        assert member.payloads("soil") == []
        assert bool(member.payloads("wakes")) == (journal == "jetstream")
