"""`repair --skip`, what a rebuilt journal keeps, and the tools on each flash format."""

import os
import zlib
from pathlib import Path

import pytest

from perdure import Actor
from perdure.flash import FlashStore
from perdure.persistence import (
    Confirmed,
    Outbox,
    PersistentActor,
    PersistentRepr,
    SnapshotMetadata,
)
from perdure.testkit import Rig
from perdure.testkit.nor_flash import SimulatedFlash
from perdure_tools.journal.survey import survey
from support.board_scripts import ROOT
from support.journal_samples import (
    BLOCK,
    events_in,
    finish,
    journal_of,
    mounted,
    perdure,
)

ID = "farm:north:meter"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")


def put(name, data):
    Path(name).write_bytes(data)
    return name


class CarelessMeter(PersistentActor):
    persistence_id = ID
    snapshot_fields = ("litres",)
    litres = 0

    def receive_command(self, litres):
        if litres == "total?":
            self.reply((self.litres, self.last_sequence_nr))
        else:
            self.persist(litres, self.receive_recover)

    def receive_recover(self, litres):
        self.litres += litres


def rig_on(image):
    flash = SimulatedFlash(len(image) // BLOCK)
    flash.load_image(image)
    return Rig(flash=flash, quiet=True)


def forward(rig):
    """Runs an outbox until it has saved its offset, and returns what it sent."""
    sent = []

    class Receiver(Actor):
        def receive(self, event):
            sent.append((event.sequence_nr, event.payload))
            self.reply(Confirmed(event.sequence_nr))

    receiver = rig.spawn(Receiver)
    outbox = rig.spawn(lambda: Outbox(ID, receiver))
    rig.system.run_for(10)
    rig.system.stop(outbox)
    rig.system.run_for(10)
    return sent


def test_skipping_the_event_that_the_error_names_lets_the_actor_go_on(capsys):
    rig = Rig(flash=SimulatedFlash(16), quiet=True)
    meter = rig.spawn(CarelessMeter)
    for litres in [1] * 150 + ["Read"]:
        meter.tell(litres)
        rig.system.run_for(1)
    assert forward(rig)[-1] == (151, "Read")
    assert f"--skip {ID}:151`" in str(rig.toolbox.logged)
    broken = rig.flash.image()

    done = perdure(capsys, "repair", put("j", broken), "new", "--skip", f"{ID}:151")
    assert done.status == 0 and f"Left out event 151 of {ID!r}: 'Read'\n" in done.out
    assert Path("j").read_bytes() == broken
    assert perdure(capsys, "inspect", "new").status == 0
    before, after = (survey(x).ids[-1] for x in (broken, Path("new").read_bytes()))
    assert [vars(x) for x in after.snapshots] == [vars(x) for x in before.snapshots]

    rig = rig_on(Path("new").read_bytes())
    meter = rig.spawn(CarelessMeter)
    assert rig.ask(meter, "total?") == (150, 151)
    assert forward(rig) == []
    meter.tell(7)
    assert forward(rig) == [(152, 7)]
    rig.reboot()
    assert rig.ask(rig.spawn(CarelessMeter), "total?") == (157, 152)


@pytest.mark.parametrize("numbers", [[1], [2], [4], [2, 3, 3], [3, 4], [1, 2, 3, 4]])
def test_events_beside_a_skipped_one_keep_their_numbers_also_through_a_second_repair(
    capsys, numbers
):
    skips = [f"--skip={ID}:{number}" for number in numbers]
    source = put("j", journal_of([1, 10, 100, 1000], ID))
    assert perdure(capsys, "repair", source, "new", *skips).status == 0
    assert "No damage" in perdure(capsys, "repair", "new", "newer").out
    kept = [(ID, n, 10 ** (n - 1)) for n in range(1, 5) if n not in numbers]
    assert events_in(capsys, "newer") == kept
    rig = rig_on(Path("newer").read_bytes())
    total = sum(event[2] for event in kept)
    assert rig.ask(rig.spawn(CarelessMeter), "total?") == (total, 4)


def test_a_skip_of_what_is_not_there_writes_nothing(capsys):
    put("j", journal_of([1, 2]))
    for skip, reason in (("meter:1", "no id 'meter'"), ("counter:3", "no event 3 of")):
        refused = perdure(capsys, "repair", "j", "new", "--skip", skip)
        assert refused.status == 1 and reason in refused.err
    for skip in ("counter", ":1", "counter:", "counter:-1", "counter:²"):
        with pytest.raises(SystemExit):
            perdure(capsys, "repair", "j", "new", "--skip", skip)
        assert "expected ID:NUMBER" in capsys.readouterr().err
    assert not os.path.exists("new")


def test_the_number_of_a_damaged_last_event_is_not_used_again(capsys):
    flash = SimulatedFlash(16)
    journal = FlashStore(flash).journal
    for name, number, payload in (("a", 1, 1), ("a", 2, "doomed"), ("b", 1, 1)):
        finish(journal.write_messages([PersistentRepr(name, number, payload)]))
    damaged = flash.image().replace(b"doomed", b"boomed")
    done = perdure(capsys, "repair", put("j", damaged), "new")
    assert "event 2 of 'a' cannot be read" in done.out
    journal = mounted(Path("new").read_bytes()).journal
    assert finish(journal.highest_sequence_nr("a")) == 2
    assert [x.payload for x in finish(journal.replay_messages("a", 1, 9, 9))] == [1]


def test_numbers_that_an_outbox_has_sent_are_not_used_again(capsys):
    flash = SimulatedFlash(16)
    store = FlashStore(flash)
    finish(store.journal.write_messages([PersistentRepr(ID, 1, 1)]))
    offsets = SnapshotMetadata("$outboxes:" + ID, 1), {"outbox": (9, False)}
    finish(store.snapshots.save_snapshot(*offsets))
    assert perdure(capsys, "repair", put("j", flash.image()), "new").status == 0
    rig = rig_on(Path("new").read_bytes())
    rig.spawn(CarelessMeter).tell(5)
    assert forward(rig) == [(10, 5)]


def test_going_back_to_a_backup_does_not_reuse_numbers_that_an_outbox_sent(capsys):
    rig = Rig(flash=SimulatedFlash(16), quiet=True)
    meter = rig.spawn(CarelessMeter)
    for name in ("early", "late"):
        meter.tell(1)
        forward(rig)
        put(name, rig.flash.image())
    os.mkdir("app")
    assert "give it a new `source`" in perdure(capsys, "restore", "late", "app").out
    assert "Warning" not in perdure(capsys, "restore", "early", "app", "--replace").out
    rig = rig_on(Path("app/perdure-state/journal.bin").read_bytes())
    meter = rig.spawn(CarelessMeter)
    meter.tell(5)
    assert forward(rig) == [(3, 5)]
    assert rig.ask(meter, "total?") == (6, 3)


def journal_full_of_history():
    rig = Rig(flash=SimulatedFlash(32), quiet=True)
    meter = rig.spawn(CarelessMeter)
    for _ in range(600):
        for _ in range(10):
            meter.tell(1)
        rig.system.run_for(1)
    assert rig.ask(meter, "total?") == (6000, 6000)
    return rig.flash.image()


def test_expendable_events_count_as_free_survive_a_repair_and_are_evicted_by_a_resize(
    capsys,
):
    events = events_in(capsys, put("j", journal_full_of_history()))
    assert 3000 < len(events) < 6000
    shown = perdure(capsys, "inspect", "j").out
    assert "more hold old events" in shown
    assert int(shown.partition("%)")[0].rpartition("(")[2]) < 10
    assert perdure(capsys, "repair", "j", "same").status == 0
    assert events_in(capsys, "same") == events
    before, after = (survey(Path(x).read_bytes()).ids[0] for x in ("j", "same"))
    assert after.expendable_to == before.expendable_to > 0
    done = perdure(capsys, "repair", "j", "small", "--kib", 64)
    newest = events_in(capsys, "small")
    assert 1000 < len(newest) < len(events) and newest == events[-len(newest) :]
    assert f"Wrote {len(newest):,} events" in done.out
    for name in ("same", "small"):
        rig = rig_on(Path(name).read_bytes())
        meter = rig.spawn(CarelessMeter)
        for _ in range(300):
            meter.tell(1)
        assert rig.ask(meter, "total?") == (6300, 6300)


def everything(image):
    return [
        (
            each.persistence_id,
            each.highest,
            each.deleted_to,
            each.events + each.snapshots,
        )
        for each in survey(image).ids
    ]


@pytest.mark.parametrize(
    "name, version", [("golden-v1", 1), ("full-v1", 1), ("golden-v2", 2)]
)
def test_each_format_is_inspected_backed_up_restored_and_repaired(
    capsys, name, version
):
    image = zlib.decompress((ROOT / f"tests_device/flash/{name}.zlib").read_bytes())
    shown = perdure(capsys, "inspect", put("j", image))
    assert shown.status == 0 and f"format {version}:" in shown.out
    assert perdure(capsys, "backup", "j", "backup").status == 0
    os.mkdir("app")
    assert perdure(capsys, "restore", "backup", "app").status == 0
    assert "No damage" in perdure(capsys, "repair", "app", "new").out
    for path in ("j", "backup", "app/perdure-state/journal.bin"):
        assert Path(path).read_bytes() == image
    assert "format 2:" in perdure(capsys, "inspect", "new").out
    assert everything(Path("new").read_bytes()) == everything(image) != []


def test_looking_at_a_journal_that_a_cut_has_torn_does_not_settle_it(capsys):
    image = bytearray(journal_of([1, "torn"]))
    image[image.index(b"torn")] = 0xFF
    put("j", image)
    assert events_in(capsys, "j") == [("counter", 1, 1)]
    assert perdure(capsys, "backup", "j", "backup").status == 0
    assert perdure(capsys, "repair", "j", "new").status == 0
    assert Path("j").read_bytes() == Path("backup").read_bytes() == image
