"""`logs`, `doctor`, `inspect`, `backup` and `export` with --to, while the app runs."""

import json
import re
import time

from dev.managed_site import PASSWORD
from perdure.management.protocol import CHECKSUMS
from perdure_tools.deploy import cache
from perdure_tools.management.remote_board import RemoteBoard
from support.deploy_samples import assert_refused
from support.journal_samples import perdure
from support.managed import assert_runs_on, command, meanwhile, running

RUN = "system.run_forever()"
CRASH = f"""\
class Fragile(perdure.Actor):
    def receive(self, message):
        print("password:", perdure.device.current_settings().wifi.password)
        system.store.counter(message)


system.spawn(Fragile, "fragile").tell(7)
{RUN}"""
WRITER = """\
import perdure

system = perdure.boot()
entries = system.store.log("entries")


class Writer(perdure.Actor):
    def receive(self, message):
        entries.append(bytes(100))
        self.start_timer("again", None, 2)


system.spawn(Writer).tell(None)
print("version 1")
system.run_forever()
"""


def test_the_log_has_the_start_of_the_boot_real_names_and_no_secret(
    new_site, kind, capsys, monkeypatch
):
    site = new_site(kind=kind)
    site.edit(RUN, CRASH)
    board = running(site)
    # As on a colleague's laptop, which has neither the secrets nor the packing's map.
    (site.app / "perdure.secrets.json").unlink()
    monkeypatch.setattr(cache, "cached", lambda name: None)
    log = command(capsys, site, "logs", "--to", "north", "--no-follow")
    assert log.status == 0 and log.out.startswith("version 1 has 0 litres\n")
    assert "password: ***\n" in log.out and PASSWORD not in log.out
    assert re.search(r'File "perdure/store/store.py", line \d+, in Store\.', log.out)
    assert log.out.endswith("stored 3\n")
    table = command(capsys, site, "doctor", "--to", "n*").out
    assert "/user/fragile failed" in table
    assert_runs_on(board)


def test_following_goes_on_through_a_restart_and_says_what_it_has_missed(site, capsys):
    site.edit(RUN, f"for n in range(300):\n    print('line', n)\n{RUN}")
    board = running(site)

    def restart():
        time.sleep(1.5)
        board.cut_power()
        board.power_on()
        time.sleep(1.5)
        board.pulse(15)

    with meanwhile(restart):
        log = command(capsys, site, "logs", "--to", "north", "--seconds", 7)
    first, second = log.out.split("-- north has restarted\n")
    assert second.startswith("version 1 has 3") and second.endswith("stored 4\n")
    early, late = re.split(r"-- north no longer has [\d,]+ bytes\n", first)
    numbers = [
        [*map(int, re.findall(r"(?m)^line (\d+)$", each))] for each in (early, late)
    ]
    assert numbers == [[*range(len(numbers[0]))], [*range(300 - len(numbers[1]), 300)]]
    assert len(numbers[0]) > 50 and len(numbers[1]) > 150


def test_a_journal_is_shown_saved_and_exported(new_site, kind, capsys, tmp_path):
    site = new_site(kind=kind)
    board, _ = running(site), running(site, "south")
    shown = command(capsys, site, "inspect", "--to", "north", "--json")
    (entry,) = map(json.loads, shown.out.splitlines())
    assert (entry["board"], entry["payload"]) == ("north", 3)
    assert (
        len(command(capsys, site, "inspect", "--to", "*", "--json").out.split("\n"))
        == 3
    )
    exported = command(capsys, site, "export", "--to", "north").out
    assert re.fullmatch(r"sequence_nr,time,value\s+1,.*,3\s+", exported)
    assert_refused(command(capsys, site, "export", "--to", "*"), "this needs one board")
    assert (
        command(capsys, site, "export", "--to", "*", "-o", tmp_path / "all").status == 0
    )
    assert (tmp_path / "all/south.csv").read_text().rstrip().endswith(",3")
    assert_runs_on(board)

    remote, usb = tmp_path / "remote.journal", tmp_path / "usb.journal"
    assert command(capsys, site, "backup", "--to", "north", remote).status == 0
    assert perdure(capsys, "backup", board.port, usb).status == 0
    assert remote.read_bytes() == usb.read_bytes()


def test_the_last_copy_is_not_taken_for_another_journal_of_the_same_layout(
    site, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # `erase` saves the journal there.
    board = running(site)
    assert command(capsys, site, "export", "--to", "north").out.rstrip()[-2:] == ",3"
    assert perdure(capsys, "erase", board.port).status == 0
    board.wait_for("has 0")
    board.wait_for("Wi-Fi is up")
    board.pulse(15, 5)
    board.wait_for("stored 5")
    remote, usb = tmp_path / "remote.journal", tmp_path / "usb.journal"
    assert command(capsys, site, "backup", "--to", "north", remote).status == 0
    assert perdure(capsys, "backup", board.port, usb).status == 0
    assert remote.read_bytes() == usb.read_bytes()


def test_a_backup_is_of_one_moment_although_the_app_writes_and_erases(
    new_site, capsys, tmp_path, monkeypatch
):
    site, ask = new_site({"main.py": WRITER}), RemoteBoard.ask
    site.plug_in("north").advance(3000)
    moments = []

    def ask_slowly(board, *request, **options):
        if request[0] == CHECKSUMS and request[3]:
            moments.append(request)
        time.sleep(0.005)
        return ask(board, *request, **options)

    monkeypatch.setattr(RemoteBoard, "ask", ask_slowly)
    for number in range(3):
        path = tmp_path / f"{number}.journal"
        saved = command(capsys, site, "backup", "--to", "north", path)
        assert (saved.status, saved.err) == (0, "")
        lines = perdure(capsys, "inspect", path, "--json", "--id", "entries").out
        numbers = [json.loads(line)["sequence_nr"] for line in lines.splitlines()]
        assert numbers == [*range(numbers[0], numbers[-1] + 1)] and numbers[0] > 1
    assert len(moments) > 3
    # The ring has wrapped, and that is not a full journal.
    table = command(capsys, site, "doctor", "--to", "n*").out
    assert int(re.search(r"(\d+)% of 64 KiB", table)[1]) < 50
