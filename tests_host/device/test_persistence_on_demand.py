"""An app that boots pays for persistence only if it uses it, whenever it first does."""

import os
import subprocess

import pytest

from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import bundle
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.packing import source_map
from support.board_scripts import ROOT

METER = """
from perdure.persistence import PersistentActor

class Meter(PersistentActor):
    snapshot_fields = ("litres",)
    litres = 0

    def __init__(self, name="meter"):
        super().__init__()
        self.persistence_id = name

    def receive_command(self, litres):
        self.persist(litres, self.on_stored)

    def on_stored(self, litres):
        self.litres += litres
        print("meter", self.litres)

    def receive_recover(self, litres):
        self.litres += litres
"""
START = """
import sys
import perdure

def has_persistence():
    return "perdure.persistence" in sys.modules

def settle():
    while system.has_work() or system.has_pending_work():
        system.run_until_idle()
"""
BOOT = "system = perdure.boot(journal_kib=64)\n"
END = "settle()\nsystem.shutdown()\n"
PLAIN_APP = """
from perdure.device import deep_sleep
from perdure.flash import JournalNearlyFull

class Alarm(perdure.Actor):
    def receive(self, warning):
        print(type(warning).__name__)

system.event_stream.subscribe(system.spawn(Alarm), JournalNearlyFull)
system.run_until_idle()
try:
    for number in range(100):
        system.store.dict("d%d" % number)["x"] = bytes(4000)
except Exception as error:
    print(type(error).__name__)
deep_sleep(system, 10)
"""


@pytest.fixture
def run(interpreter, tmp_path):
    (tmp_path / "meter.py").write_text(METER)

    def run(program):
        (tmp_path / "main.py").write_text(START + program)
        lib = str(ROOT / "lib")
        done = subprocess.run(
            [interpreter.path, tmp_path / "main.py"],
            env={**os.environ, "MICROPYPATH": f":.frozen:{lib}", "PYTHONPATH": lib},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return (done.stdout + done.stderr).splitlines()

    return run


def test_an_app_of_values_and_plain_actors_is_warned_of_a_full_journal_without_it(
    run, tmp_path
):
    (tmp_path / "perdure.json").write_text('{"watchdog_ms": 8000}')
    last_words = "system.on_shutdown(lambda: print('loaded:', has_persistence()))\n"
    printed = run(BOOT + last_words + PLAIN_APP)
    assert {"JournalFull", "JournalNearlyFull", "loaded: False"} <= set(printed)


SPAWNED_BY_AN_ACTOR = """
class Parent(perdure.Actor):
    def receive(self, litres):
        assert not has_persistence()
        from meter import Meter
        self.spawn(Meter).tell(litres)

system.spawn(Parent).tell(3)
"""
SPAWN = "system.spawn(Meter).tell(3)\n"


@pytest.mark.parametrize(
    "program",
    [
        "from meter import Meter\n" + BOOT + "assert system.persistence\n" + SPAWN,
        BOOT + "from meter import Meter\n" + SPAWN,
        BOOT + "system.store.counter('c').add(1)\n" + SPAWNED_BY_AN_ACTOR,
    ],
    ids=["before boot", "after boot", "in an actor"],
)
def test_a_persistent_actor_recovers_whenever_its_module_is_imported(run, program):
    assert run(program + END) + run(program + END) == ["meter 3", "meter 6"]


@pytest.mark.parametrize(
    "first_use",
    [
        "assert system.journal is flash_store().journal",
        "assert flash_store().usage().capacity_bytes",
        "from perdure.persistence import PersistenceExtensionId as Id\n"
        "assert system.extension(Id).journal_actor.path == '/system/journal'",
        "import perdure.persistence as p\n"
        "other = p.InMemoryJournal(), p.InMemorySnapshotStore()\n"
        "system.register_extension(p.PersistenceExtensionId(*other))",
    ],
    ids=["system.journal", "flash_store", "extension", "register_extension"],
)
def test_each_first_use_leads_to_the_journal_that_boot_mounted(run, first_use):
    program = "from perdure.device import flash_store\n" + BOOT
    program += f"assert not has_persistence()\n{first_use}\n"
    program += "print(system.journal is flash_store().journal)\n"
    program += "print(sorted(c.name for c in system.system_guardian.children()))\n"
    assert run(program + END) == ["True", "['flash', 'journal', 'snapshots']"]


def test_an_outbox_that_comes_after_the_store_forwards_old_and_new_entries(run):
    program = """
litres = system.store.counter("litres")
litres.add(2)
from perdure.persistence import Outbox

class Sink(perdure.Actor):
    def receive(self, forwarded):
        print(forwarded.sequence_nr, forwarded.payload)
        self.reply(forwarded.confirmation())

sink = system.spawn(Sink)
system.spawn(lambda: Outbox("litres", sink))
settle()
litres.add(3)
"""
    assert run(BOOT + program + END) == ["1 2", "2 5"]


def test_a_name_is_refused_to_its_second_user_though_the_store_came_first(run):
    program = """
system.store.counter("litres")
from meter import Meter
system.spawn(lambda: Meter("litres"))
system.spawn(Meter)
settle()
try:
    system.store.counter("meter")
except ValueError as error:
    print(error)
"""
    printed = run(BOOT + program + END)
    assert "'meter' is the persistence_id of an actor" in printed
    assert any("'litres' is the name of a counter" in line for line in printed)


def test_a_value_cannot_take_a_stored_actors_name_while_persistence_is_not_loaded(run):
    run(BOOT + "from meter import Meter\n" + SPAWN + END)
    program = """
try:
    system.store.counter("meter")
except ValueError as error:
    print(error, has_persistence())
"""
    assert run(BOOT + program) == ["'meter' is the persistence_id of an actor False"]


def test_a_shutdown_waits_for_the_write_of_an_actor_that_started_persistence(run):
    program = BOOT + "from meter import Meter\nmeter = system.spawn(Meter)\nsettle()\n"
    stop = "Meter.post_stop = lambda self: self.save_snapshot({'litres': 7})\n"
    run(program + stop + "system.shutdown()")
    assert run(program + "meter.tell(3)\n" + END) == ["meter 10"]


def test_a_system_that_has_shut_down_starts_no_journal(run):
    assert run(BOOT + END + "print(system.journal, has_persistence())") == [
        "None False"
    ]


@pytest.mark.parametrize(
    "program, printed, is_sent",
    [
        (
            "print(system.store.counter('c').add(2), system.persistence)",
            "2 None",
            False,
        ),
        ("print(system.persistence, bool(system.journal))", "None True", True),
        ("print(bool(system.persistence))\nfrom meter import Meter", "True", True),
    ],
    ids=["never", "on demand", "at boot"],
)
def test_the_packer_sends_and_starts_persistence_as_the_app_needs(
    micropython32, tmp_path, program, printed, is_sent
):
    (app := tmp_path / "app").mkdir()
    (app / "main.py").write_text("import perdure\n" + BOOT + program)
    (app / "perdure.json").write_text('{"watchdog_ms": 8000}')
    if "meter" in program:
        (app / "meter.py").write_text(METER)
    files = bundle(read_app(app), compiler_for(6), "")
    for name, data in files.items():
        (path := tmp_path / "board" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    main = tmp_path / "board/main.py"
    done = subprocess.run([micropython32.path, main], capture_output=True, text=True)
    assert (done.stdout + done.stderr).strip() == printed
    packed = source_map.read_map(files["perdure/source.map"]).functions
    assert any("persistence/" in path for path in packed) == is_sent
