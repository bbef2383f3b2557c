"""`perdure deploy`, against the virtual board."""

import contextlib
import hashlib
import json
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from perdure import __version__
from perdure_tools.deploy import install
from perdure_tools.link import ports
from perdure_tools.link.connection import Connection
from support.board_scripts import power_cycle
from support.deploy_samples import (
    JOURNAL,
    all_files_on,
    assert_refused,
    files_on,
    frozen_stand_in,
    write_app,
)
from support.journal_samples import events_in, perdure, reserved_files

INVENTORY = "perdure-deployed.txt"
USES_CODEC = "from perdure import codec\nprint('from', codec.__file__)"


@pytest.fixture
def app(tmp_path):
    return write_app(tmp_path / "my äpp", {"main.py": "print('hello')"})


@pytest.fixture
def deploy(app, capsys):
    def deploy(board, files=None):
        write_app(app, files or {})
        return perdure(capsys, "deploy", app, "--port", board.port, "--no-follow")

    return deploy


def listing(files):
    lines = [f"{hashlib.sha256(d).hexdigest()[:32]} {n}\n" for n, d in files.items()]
    return "".join(["perdure-deployed 1\n", *lines]).encode()


def test_a_new_app_counts_on_from_where_it_was_after_each_deploy(
    plug_in, tmp_path, capsys
):
    as_on_a_pico_w = {"filler": bytes((1408 - 848) << 10)}
    board, app = plug_in(as_on_a_pico_w, journal=None), tmp_path / "counter"
    perdure(capsys, "new", app)
    command = "deploy", app, "--port", board.port, "--no-follow"
    assert perdure(capsys, *command).status == 0
    board.wait_for("^count 1")
    modules = [name for name in all_files_on(board) if name.endswith("py")]
    assert [name for name in modules if not name.endswith(".mpy")] == ["main.py"]
    assert not any(b"SimulatedFlash" in data for data in all_files_on(board).values())

    source = (app / "counter.py").read_text()
    write_app(app, {"counter.py": source.replace('"recovered"', '"back at"')})
    assert "-- sent counter.mpy (" in perdure(capsys, *command).out
    count = int(board.wait_for(r"^back at (\d+)")[1])
    assert 1 <= count <= len(events_in(capsys, board.port))

    shown = perdure(capsys, "doctor", "--port", board.port)
    assert shown.status == 0
    for text in (
        f"the virtual board on {board.port}",
        "MicroPython 1.25.0, takes .mpy 6",
        "KiB with no app running",
        f"{__version__} in /lib/perdure",
        "Journal        sound; ",
    ):
        assert text in shown.out


def test_a_deploy_that_changes_nothing_writes_nothing(plug_in, deploy):
    board = plug_in()
    deploy(board, {'it\'s "ö".txt': "text"})
    before = board.flash_path.read_bytes()
    assert "-- 2 unchanged" in deploy(board).out
    assert board.flash_path.read_bytes() == before
    assert files_on(board)['it\'s "ö".txt'] == b"text"


def test_a_file_that_was_changed_on_the_board_is_sent_again(plug_in, deploy):
    board = plug_in()
    deploy(board)
    board.mpremote("exec", "with open('main.py', 'w') as f: f.write('print(1234567)')")
    assert "sent main.py" in deploy(board).out
    assert files_on(board)["perdure-kept/1/main.py"] == b"print(1234567)"


def test_code_and_settings_that_no_deploy_sent_are_replaced_and_kept(plug_in, deploy):
    theirs = {"boot.py": b"#1", "config.py": b"#2", "perdure.json": b"{ }"}
    earlier = {"perdure-kept/1/boot.py": b"#0"}
    board = plug_in(theirs | earlier)
    said = deploy(board, {"boot.py": "", "config.py": "", "perdure.json": "{}"}).out
    assert "its own boot.py, config.py, perdure.json; see /perdure-kept/2\n" in said
    assert "its own" not in deploy(board, {"boot.py": "pass"}).out
    files = files_on(board)
    assert {n: data for n, data in files.items() if "kept" in n} == earlier | {
        "perdure-kept/2/" + name: data for name, data in theirs.items()
    }
    assert files["boot.py"] == b"pass" and "config.py" not in files


def test_the_boards_own_data_is_neither_replaced_nor_removed_unasked(
    plug_in, deploy, app, capsys
):
    own = {"own.csv": b"board", "copied.csv": b"same"}
    board = plug_in(own)
    grows = "with open('seed.csv', 'a') as f: f.write('+')\nprint('grown')"
    laptops = {"own.csv": "laptop", "copied.csv": "same", "seed.csv": "seed"}
    said = deploy(board, laptops | {"main.py": grows}).out
    assert "keeps its own own.csv; `deploy --overwrite own.csv` replaces it" in said
    board.wait_for("grown")
    for name in ("copied.csv", "seed.csv"):
        (app / name).unlink()
    assert "keeps its own seed.csv" in deploy(board, {"main.py": ""}).out
    assert files_on(board).items() >= (own | {"seed.csv": b"seed+"}).items()

    command = "deploy", app, "--port", board.port, "--no-follow", "--overwrite"
    assert_refused(perdure(capsys, *command, "seed.csv"), "does not send")
    assert "sent own.csv" in perdure(capsys, *command, "./own.csv").out
    assert "sent own.csv" in deploy(board, {"own.csv": "newer"}).out
    assert files_on(board)["own.csv"] == b"newer"


def test_files_listed_by_an_inventory_of_another_version_are_not_removed(
    plug_in, deploy
):
    later = listing({"a.txt": b"a"}).replace(b"deployed 1", b"deployed 2")
    board = plug_in({INVENTORY: later, "a.txt": "a"})
    assert deploy(board).status == 0
    assert files_on(board)["a.txt"] == b"a"


def test_only_files_that_were_deployed_or_would_hide_a_module_are_removed(
    plug_in, deploy, app
):
    others = {"boot.py": b"print('their boot')", "lib/theirs.py": b"", "data/log": b"1"}
    stale = ["helper.py", "lib/perdure/codec.py", "lib/perdure/flash/gone.py"]
    board = plug_in(others | dict.fromkeys([*stale, "perdure/__init__.py"], "1 / 0"))
    main = "import helper\n" + USES_CODEC
    deploy(board, {"main.py": main, "helper.py": "", "data/a": "", "www/b": ""})
    board.wait_for("from /lib/perdure/codec.mpy")
    for name in ("helper.py", "data/a", "www/b"):
        (app / name).unlink()
    deploy(board, {"main.py": "print('done')"})
    board.wait_for("their boot")
    board.wait_for("done")
    assert files_on(board) == others | {
        "main.py": b"print('done')",
        "perdure-kept/1/helper.py": b"1 / 0",
        INVENTORY: listing({"main.py": b"print('done')"}),
    }


def test_a_module_can_become_a_package_and_back(plug_in, deploy, app):
    board = plug_in()
    deploy(
        board, {"main.py": "import a\nprint('from', a.__file__)", "a/__init__.py": ""}
    )
    board.wait_for("from a/__init__.mpy")
    (app / "a/__init__.py").rename(app / "a.py")
    deploy(board)
    board.wait_for("from a.mpy")


def test_an_inventory_that_names_the_journal_is_not_obeyed(plug_in, deploy):
    names = {
        f"{prefix}perdure-journal/{name}": block
        for name, block in reserved_files(JOURNAL).items()
        for prefix in ("", "/", "./")
    }
    board = plug_in({INVENTORY: listing(names)})
    assert deploy(board).status == 0
    assert set(files_on(board)) == {"main.py", INVENTORY}


def test_a_clone_without_the_secrets_leaves_those_on_the_board(plug_in, deploy, app):
    board = plug_in()
    deploy(board, {"perdure.json": "{}", "perdure.secrets.json": '{"app": {"a": 1}}'})
    (app / "perdure.secrets.json").unlink()
    assert "keeps its perdure.secrets.json" in deploy(board).out
    assert files_on(board)["perdure.secrets.json"] == b'{"app": {"a": 1}}'


FROZEN = frozen_stand_in()  # It saves sending the library.
BOOTS = {"main.py": "import perdure.device"}


def test_secrets_on_the_board_that_no_longer_suit_the_settings_are_found(
    plug_in, deploy, capsys
):
    old = FROZEN | {"perdure.secrets.json": b'{"wifi": {"password": "hunter22"}}'}
    board = plug_in(old)
    reason = '/perdure.secrets.json, line 1: "wifi" lacks its "ssid"'
    assert_refused(deploy(board, BOOTS | {"perdure.json": "{}"}), reason)
    assert files_on(board) == old
    assert_refused(perdure(capsys, "doctor", "--port", board.port), reason)
    assert deploy(board, {"perdure.json": '{"wifi": {"ssid": "farm"}}'}).status == 0


def test_a_journal_that_will_not_fit_is_found(plug_in, deploy, capsys):
    large = '{"journal_kib": 1024}'
    old = FROZEN | {"perdure.json": large.encode()}
    board = plug_in(old, journal=None)
    files = BOOTS | {"perdure.json": large, "font": bytes(280 << 10)}
    assert_refused(deploy(board, files), "a journal of 1024 KiB needs 1144 KiB")
    assert all_files_on(board) == old
    assert deploy(board, {"font": bytes(120 << 10)}).status == 0
    # The old font is still there when the room is checked.
    assert deploy(board, {"font": bytes(121 << 10)}).status == 0
    assert perdure(capsys, "doctor", "--port", board.port).status == 0
    board.mpremote("exec", "with open('log', 'w') as f: f.write('x' * 130_000)")
    assert_refused(perdure(capsys, "doctor", "--port", board.port), "needs 1144 KiB")


def test_a_running_watchdog_does_not_break_a_slow_deploy(plug_in, deploy, monkeypatch):
    fed = """import machine, time
print('started', machine.reset_cause() == machine.WDT_RESET)
watchdog = machine.WDT(timeout=1000)
while True:
    watchdog.feed()
    time.sleep_ms(20)
"""
    board = plug_in({"main.py": fed})
    board.wait_for("started")
    make_plan = install.make_plan

    def slowly(*arguments):
        time.sleep(9)  # Longer than any timeout that a Pico accepts.
        return make_plan(*arguments)

    monkeypatch.setattr(install, "make_plan", slowly)
    without = (
        "import machine\nprint('new', machine.reset_cause() == machine.HARD_RESET)"
    )
    assert deploy(board, {"main.py": without}).status == 0
    # Only a hard reset rids the new app of the old one's watchdog.
    assert board.wait_for("^(new|started) .*")[0] == "new True"


def test_each_refusal_is_one_line_and_leaves_the_board_as_it_was(
    plug_in, deploy, app, capsys, monkeypatch
):
    old = {"main.py": "print('old app')", "filler": bytes(1270 << 10), "font/a": ""}
    board = plug_in(old)
    board.wait_for("old app")
    before = board.flash_path.read_bytes()

    assert_refused(perdure(capsys, "deploy", app), "no board is attached")
    two = [SimpleNamespace(vid=1, device=name) for name in ("one", "two")]
    monkeypatch.setattr(ports, "comports", lambda: two)
    assert_refused(perdure(capsys, "deploy", app), "name one: one, two")
    assert_refused(
        perdure(capsys, "deploy", app, "--port", app / "no"), "no port named"
    )
    assert_refused(perdure(capsys, "deploy", app.parent), "there is no main.py")
    with contextlib.closing(Connection(board.port)):
        assert_refused(deploy(board), "Is another program using it?")
    misspelt = deploy(board, {"perdure.json": '{\r\n"journal_kb": 64}'})
    assert_refused(misspelt, 'line 2: unknown key "journal_kb"; did you mean')

    for files, text in (
        ({"perdure.json": "{}", "big": bytes(100 << 10)}, "filesystem is too full"),
        ({"big": "", "font.py": ""}, "/font on the board is in the way"),
    ):
        assert_refused(deploy(board, files), text)
        board.wait_for("old app")
    assert board.flash_path.read_bytes() == before


@pytest.mark.parametrize(
    "setting, machine, version, error",
    [
        ("pico_w", "Raspberry Pi Pico with RP2040", 25, None),
        ("esp32", "A module with ESP32-S3-FN8", 25, "has the ESP32-S3-FN8"),
        ("pico3", "Raspberry Pi Pico with RP2040", 25, "no board is called pico3"),
        (None, "Raspberry Pi Pico with RP2040", 24, "needs 1.25 or later"),
    ],
)
def test_another_chip_or_old_firmware_is_refused(
    setting, machine, version, error, plug_in, deploy, monkeypatch
):
    facts = machine, "rp2", (1, version, 0), 4870, "/"
    monkeypatch.setattr("perdure_tools.link.board_link._FACTS", repr(facts))
    board = plug_in()
    outcome = deploy(board, {"perdure.json": json.dumps({"board": setting})})
    if error:
        assert_refused(outcome, error)
    assert ("main.py" in files_on(board)) == (error is None)


def test_a_filesystem_that_fills_up_midway_is_left_with_the_old_app(
    plug_in, deploy, monkeypatch
):
    old = {"main.py": b"print('old app')", "filler": bytes(1270 << 10)}
    board = plug_in(old)
    board.wait_for("old app")
    monkeypatch.setattr("perdure_tools.deploy.switch.require_room", lambda *_: None)
    assert_refused(deploy(board, {"big": bytes(100 << 10)}), "is full")
    board.wait_for("old app")
    assert files_on(board) == old
    assert "perdure-deploy.tmp" not in board.mpremote("ls")


def test_the_one_attached_board_is_found_and_followed_through_a_lost_port(
    plug_in, app, capsys, monkeypatch
):
    board = plug_in()
    usb = [SimpleNamespace(vid=1, device=board.port), SimpleNamespace(vid=None)]
    monkeypatch.setattr(ports, "comports", lambda: usb)
    listen, heard = Connection.listen, []

    def listen_to_usb(connection):
        if not heard:
            heard.append(b"")
            raise OSError("the port has gone")
        if len(heard) == 1:
            power_cycle(board)
        if b"hello\r\n" in b"".join(heard):
            raise KeyboardInterrupt
        heard.append(listen(connection))
        return heard[-1]

    monkeypatch.setattr(Connection, "listen", listen_to_usb)
    followed = perdure(capsys, "deploy", app, "--seconds", 60)
    assert followed.status == 0 and "to come back\n" in followed.out
    assert "hello\n" in followed.out


def test_watch_deploys_each_save_outlives_a_typo_and_hides_secrets(plug_in, app):
    board = plug_in()
    secrets = json.dumps({"app": {"token": "hunter22"}})
    write_app(app, {"perdure.json": "{}", "perdure.secrets.json": secrets})
    command = ["deploy", app, "--port", board.port, "--watch", "--seconds", "120"]
    with subprocess.Popen(
        [sys.executable, "-m", "perdure_tools", *command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as watching:
        try:
            for source, expected in (
                (None, "hello"),
                ("print(", "main.py, line 1"),
                ("print(open('perdure.secrets.json').read())", '{"token": "***"}'),
            ):
                write_app(app, {"main.py": source} if source else {})
                assert any(expected in line for line in watching.stdout)
        finally:
            watching.send_signal(signal.SIGTERM)


def test_small_files_need_no_block_each_on_an_rp2(plug_in, deploy):
    board = plug_in({"filler": bytes(1260 << 10)}, journal=None)
    small = {f"notes/{number}.txt": b"n" * 100 for number in range(35)}
    assert deploy(board, small).status == 0
    assert small.items() <= all_files_on(board).items()
