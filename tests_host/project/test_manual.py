"""The manual's samples run, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from support.board_scripts import ROOT
from support.manual import printed_by, samples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SILENT = ["actors", "futures", "persistence", "events", "read-side", "flash"]
# The other pages that have samples, and the test in tests_host that runs them.
RUN_BY = {
    "README": "project/test_manual.py",
    "cluster": "cluster/test_cluster_manual.py",
    "device": "project/test_manual.py",
    "fleet-simulator": "cluster/test_cluster_manual.py",
    "fleets": "servers/test_fleet_membership.py",
    "mqtt": "servers/test_mqtt_bridge.py",
    "nats": "servers/test_nats_manual.py",
    "regions": "project/test_manual.py",
    "remoting": "remote/test_wire_format.py",
    "settings": "project/test_manual.py",
    "testing": "project/test_manual.py",
    "tutorial": "packed/test_tutorial.py",
    "virtual-board": "tools/board/test_board_manual.py",
}


def test_every_page_with_a_sample_has_a_test():
    with_samples = [p.stem for p in PAGES if "```python" in p.read_text("utf-8")]
    assert sorted(with_samples) == sorted([*SILENT, *RUN_BY])
    for name, test in RUN_BY.items():
        assert f'{name}.md"' in (ROOT / "tests_host" / test).read_text("utf-8")


@pytest.mark.parametrize("name", SILENT)
def test_a_pages_samples_run_one_after_another(interpreter, name, tmp_path):
    assert printed_by(interpreter, "\n".join(samples(f"{name}.md")), tmp_path) == ""


def test_the_sample_tests_pass(tmp_path):
    (tmp_path / "test_sample.py").write_text("\n".join(samples("testing.md")))
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in done.stdout and done.returncode == 0


def test_the_regions_samples_make_journals_of_their_sizes(micropython32, tmp_path):
    code = "\n".join(samples("regions.md")).replace("/sd/", "")
    printed_by(micropython32, code, tmp_path)
    assert (tmp_path / "perdure-state/journal.bin").stat().st_size == 128 * 1024
    assert (tmp_path / "journal.bin").stat().st_size == 256 * 4096


def test_the_settings_sample_reads_the_files_shown(micropython32, tmp_path):
    settings, secrets = samples("settings.md", "json")
    (tmp_path / "perdure.json").write_text(settings, "utf-8")
    (tmp_path / "perdure.secrets.json").write_text(secrets, "utf-8")
    code = "\n".join([*samples("settings.md"), "print(pin, token)"])
    assert printed_by(micropython32, code, tmp_path) == "15 3f9a01c7\n"


ON_A_LAPTOP = """
import sys
import perdure
from perdure.testkit import Probe

class Pin:
    IN = PULL_UP = IRQ_FALLING = 0
    handlers = {}
    def __init__(self, number, *mode): self.number = number
    def __call__(self): return 1
    def irq(self, handler=None, *rest, **options): Pin.handlers[self.number] = handler

class ADC:
    def __init__(self, pin): pass
    def read_u16(self): return 21

class machine:
    Pin, ADC = Pin, ADC

system = perdure.boot()
probe = Probe(system)
meter = door = probe.ref
sys.modules["machine"] = machine
%s
for number in (15, 15, 2):
    Pin.handlers[number](Pin(number))
print(probe.take())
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


def test_the_device_samples_count_hear_of_wifi_and_sleep(micropython32, tmp_path):
    *parts, sleeping_app = samples("device.md")
    code = ON_A_LAPTOP % ("\n".join(parts), sleeping_app)
    pins, address, sleep, kept = printed_by(micropython32, code, tmp_path).splitlines()
    assert (pins, address, kept) == ("[2, 'open']", "127.0.0.1", "21")
    assert "no deep sleep here" in sleep


def test_the_readme_shows_the_example_that_is_tested():
    example = ROOT / "firmware/examples/first_meter/main.py"
    assert samples("../README.md") == [example.read_text(encoding="utf-8")]


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    broken, listed = [], set()
    for page in PAGES:
        text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
            elif page == PAGES[0]:
                listed.add(target)
    assert broken == []
    assert set(PAGES[1:]) <= listed
