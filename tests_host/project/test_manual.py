"""The manual's samples run, and its links lead somewhere."""

import pkgutil
import re
import subprocess
import sys

import pytest

from perdure_tools import commands
from perdure_tools.cli import build_parser
from support.board_scripts import ROOT
from support.manual import page, printed_by, samples, write_meter

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The pages that have samples, and the test in tests_host that runs them.
RUN_BY = {
    "README": "project/test_manual.py",
    "actors": "project/test_manual.py",
    "batteries": "servers/test_sleeping_logger.py",
    "cluster": "cluster/test_cluster_manual.py",
    "device": "project/test_manual.py",
    "extending": "project/test_manual.py",
    "home-assistant": "device/test_home_assistant_manual.py",
    "mqtt": "servers/test_mqtt_bridge.py",
    "nats": "servers/test_nats_manual.py",
    "persistence": "project/test_manual.py",
    "pulses": "device/test_pulses_manual.py",
    "recipes": "tools/deploy/test_templates.py",
    "schedules": "device/test_schedules_manual.py",
    "storage": "project/test_manual.py",
    "store": "project/test_manual.py",
    "testing": "project/test_manual.py",
    "tutorial": "packed/test_tutorial.py",
}


def test_every_page_with_a_sample_has_a_test():
    with_samples = [p.stem for p in PAGES if "```python" in p.read_text("utf-8")]
    assert sorted(with_samples) == sorted(RUN_BY)
    for name, test in RUN_BY.items():
        assert f'{name}.md"' in (ROOT / "tests_host" / test).read_text("utf-8")


@pytest.mark.parametrize("name", ["actors.md", "extending.md"])
def test_a_pages_samples_run_one_after_another(interpreter, name, tmp_path):
    assert printed_by(interpreter, "\n".join(samples(name)), tmp_path) == ""


def test_the_persistence_samples_run_on_the_tutorials_meter(interpreter, tmp_path):
    write_meter(tmp_path)
    code = "\n".join(samples("persistence.md"))
    assert printed_by(interpreter, code, tmp_path) == "recovered 0\n3 litres\n" * 2


UPGRADE_THE_METER = """
rig = Rig()
meter = rig.spawn(Meter)
for _ in range(150):
    rig.ask(meter, 2)
rig.reboot()
upgraded = PeakMeter()
assert rig.ask(rig.spawn(lambda: upgraded), 7) == 307
print(upgraded.peak, rig.toolbox.logged)
"""


def test_the_meter_with_a_new_field_upgrades_its_snapshot(interpreter, tmp_path):
    write_meter(tmp_path)
    code = "\n".join([*samples("persistence.md"), UPGRADE_THE_METER])
    # A snapshot that could not be upgraded would be logged, and all events replayed.
    assert printed_by(interpreter, code, tmp_path).splitlines()[-1] == "7 []"


def test_the_sample_tests_pass_under_pytest(tmp_path):
    write_meter(tmp_path)
    (tmp_path / "test_sample.py").write_text("\n".join(samples("testing.md")))
    # test_board_manual.py and test_cluster_manual.py run the other four.
    others = "torn_write or meter_reports or acknowledged_litre or cut_link"
    command = [sys.executable, "-m", "pytest", "-q", "-k", f"not ({others})"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "5 passed, 4 deselected" in done.stdout and done.returncode == 0


ACTOR_CODE = """
import sys
print([name for name in sys.modules if "perdure.actor" in name or "persistence" in name])
"""


def test_the_readmes_counter_counts_on_and_loads_no_actor_code(interpreter, tmp_path):
    code = samples("../README.md")[0] + ACTOR_CODE
    runs = [printed_by(interpreter, code, tmp_path) for _ in range(2)]
    assert runs == ["boot 1\n[]\n", "boot 2\n[]\n"]


def test_the_store_samples_run_one_after_another(interpreter, tmp_path):
    printed = printed_by(interpreter, "\n".join(samples("store.md")), tmp_path)
    assert printed.splitlines() == [
        "3 5 lawn",
        "1 {'moisture': 512}",
        "forwarded 1 {'moisture': 512}",
        "forwarded 2 {'moisture': 498}",
    ]


def test_the_storage_samples_make_journals_of_their_sizes(interpreter, tmp_path):
    code = "\n".join(samples("storage.md")).replace("/sd/", "")
    code += "system.event_stream.publish(JournalNearlyFull(8, 10))\n"
    code += "system.run_until_idle()"
    assert printed_by(interpreter, code, tmp_path).endswith("journal: 8 of 10\n")
    assert (tmp_path / "perdure-state/journal.bin").stat().st_size == 128 * 1024
    assert (tmp_path / "journal.bin").stat().st_size == 256 * 4096


def test_the_settings_sample_reads_the_files_shown(micropython32, tmp_path):
    settings, secrets = samples("device.md", "json")
    (tmp_path / "perdure.json").write_text(settings, "utf-8")
    (tmp_path / "perdure.secrets.json").write_text(secrets, "utf-8")
    code = "\n".join([*samples("device.md", section="Settings"), "print(pin, token)"])
    assert printed_by(micropython32, code, tmp_path) == "15 3f9a01c7\n"


ON_A_LAPTOP = """
import sys
import perdure

class Pin:
    def __init__(self, number): pass

class ADC:
    def __init__(self, pin): pass
    def read_u16(self): return 21

class machine:
    Pin, ADC = Pin, ADC

system = perdure.boot()
sys.modules["machine"] = machine
%s
Uploader.receive = lambda self, event: print(event.address)
system.spawn(Uploader)
system.run_until_idle()
system.event_stream.publish(WifiConnected("127.0.0.1"))
system.run_until_idle()
%s
system = perdure.boot()
Logger.on_recovery_completed = lambda self: (print(self.last), system.shutdown())
system.spawn(Logger)
system.run_forever()
"""


def test_the_device_samples_hear_of_wifi_and_sleep(micropython32, tmp_path):
    _settings, *parts = samples("device.md")
    (sleeping_app,) = samples("batteries.md", section="Deep sleep")
    code = ON_A_LAPTOP % ("\n".join(parts), sleeping_app)
    address, sleep, kept = printed_by(micropython32, code, tmp_path).splitlines()
    assert (address, kept) == ("127.0.0.1", "21")
    assert "no deep sleep here" in sleep


def test_the_readme_shows_the_example_that_is_tested():
    example = ROOT / "firmware/examples/first_meter/main.py"
    assert samples("../README.md")[1:] == [example.read_text(encoding="utf-8")]


def test_only_the_tutorial_defines_the_meter():
    defining = [p.name for p in PAGES[1:] if "class Meter(" in page(p.name)]
    assert defining == ["tutorial.md"]


def test_the_manual_and_the_command_have_the_same_options(capsys):
    manual = "".join(path.read_text("utf-8") for path in PAGES)
    names = [
        m.name for m in pkgutil.iter_modules(commands.__path__) if m.name[0] != "_"
    ]
    assert [name for name in names if f"perdure {name}" not in manual] == []
    for command in [*names, "cluster members"]:
        with pytest.raises(SystemExit):
            build_parser().parse_args([*command.split(), "--help"])
    helps = capsys.readouterr().out
    shown, real = (set(re.findall(r"--[a-z][\w-]+", text)) for text in (manual, helps))
    assert real - shown == set()
    # Those of pytest, nats-server, mpremote and the Makefile's scripts.
    others = {"--perdure-seed", "--config", "--set", "--log", "--against"}
    assert shown - real - others == set()


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.S)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def exists(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


def links(source):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(source)):
        yield (source.parent / path).resolve() if path else source, anchor


def test_every_link_leads_to_a_file_and_its_anchor():
    broken = [
        f"{source.name}: {target.name}#{anchor}"
        for source in [*PAGES, ROOT / "CHANGELOG.md"]
        for target, anchor in links(source)
        if not exists(target, anchor)
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()


def test_every_page_that_the_code_names_exists():
    folders = ["lib", "tools", "firmware", "tests_device", "tests_host"]
    sources = [ROOT / "Makefile"] + [
        path
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".pyi", ".conf")
    ]
    named = [
        (path.relative_to(ROOT), name, anchor)
        for path in sources
        for name, anchor in re.findall(
            r"\b(docs/[\w-]+\.md)#?([\w-]*)", path.read_text("utf-8")
        )
    ]
    assert len(named) > 20
    broken = [f"{p}: {n}#{a}" for p, n, a in named if not exists(ROOT / n, a)]
    assert broken == []
