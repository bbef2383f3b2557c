"""The apps of `perdure new --template`, as it makes them, and docs/recipes.md."""

import base64
import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from perdure_tools import cli
from perdure_tools.board import VirtualBoard
from perdure_tools.deploy.app import read_app
from support.board_scripts import ROOT
from support.journal_samples import perdure
from support.manual import page, samples

TEMPLATES = ROOT / "tools/perdure_tools/templates"
SECRETS = "perdure.secrets.json"
PASSWORD = "a password: für Tests"
LOGIN = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
FORM = "application/x-www-form-urlencoded"
VALVE, PORT, MINUTE = 15, 8080, 60_000
PICO_W_KIB = 195
# The least at which `deploy` gives no warning. The page's tests also pass in 196.
IRRIGATION_KIB = 216


def new(template, folder):
    assert cli.main(["new", str(folder), "--template", template]) == 0
    return folder


def fill_in(folder, **settings):
    path = folder / "perdure.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_the_recipes_are_the_templates():
    names = "pulses/main logger/main irrigation/main".split()
    sources = [(TEMPLATES / f"{name}.py").read_text("utf-8") for name in names]
    assert samples("recipes.md") == sources


@pytest.mark.parametrize(
    "template, count",
    [("pulses", 1), ("logger", 2), ("irrigation", 3), ("irrigation-page", 7)],
)
def test_a_new_apps_own_tests_pass_in_a_clone_without_secrets(
    template, count, micropython32, tmp_path
):
    (new(template, tmp_path) / SECRETS).unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"\n{count} passed in" in done.stdout, done.stdout


def test_each_page_gets_a_password_of_its_own_that_git_and_the_terminal_do_not(
    tmp_path, capsys
):
    folders = [new("irrigation-page", tmp_path / name) for name in "ab"]
    first, second = (read_app(f).settings.secrets["page_password"] for f in folders)
    assert first != second and len(first) == 16
    assert first not in capsys.readouterr().out
    subprocess.run(["git", "init", "--quiet"], cwd=folders[0], check=True)
    untracked = ["git", "ls-files", "--others", "--exclude-standard"]
    assert subprocess.check_output(untracked, cwd=folders[0], text=True).split() == [
        ".gitignore",
        "garden.py",
        "lib/microdot/LICENSE",
        "lib/microdot/__init__.py",
        "lib/microdot/microdot.py",
        "main.py",
        "page.py",
        "perdure.json",
        "server.py",
        "test_garden.py",
        "test_page.py",
    ]


@pytest.mark.parametrize(
    "template, keys",
    [
        ("pulses", []),
        ("logger", ["ssid", "password", "broker"]),
        ("irrigation", ["ssid", "password", "broker", "time_zone"]),
        ("irrigation-page", ["ssid", "password", "time_zone"]),
    ],
)
def test_new_names_each_setting_to_fill_in_with_its_file(
    template, keys, tmp_path, capsys
):
    new(template, tmp_path)
    named = re.findall(r'^  (\S+) +"(\w+)"', capsys.readouterr().out, re.M)
    assert [key for _, key in named] == keys
    assert all(f'"{key}":' in (tmp_path / name).read_text() for name, key in named)


def test_an_unknown_template_is_refused_with_the_names_of_all(tmp_path, capsys):
    with pytest.raises(SystemExit):
        new("loger", tmp_path / "app")
    refusal = capsys.readouterr().err
    assert all(folder.name in refusal for folder in TEMPLATES.iterdir())
    assert not (tmp_path / "app").exists()


@contextlib.contextmanager
def run_virtual(folder, until):
    command = [sys.executable, "-m", "perdure_tools", "run", "--virtual"]
    with subprocess.Popen(
        [*command, "--seconds", "60"], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as app:
        try:
            assert until in iter(app.stdout.readline, "")
            yield
        finally:
            app.terminate()


def test_the_logger_runs_as_new_says(micropython32, board_broker, tmp_path):
    folder = new("logger", tmp_path / "field")
    assert read_app(folder).settings.mqtt.broker == "mqtt://127.0.0.1"
    fill_in(folder, mqtt={"broker": board_broker.url})
    with run_virtual(folder, until="entry 1 {'moisture': 0}\n"):
        (payload,) = board_broker.wait_for("perdure/+/soil")
    assert json.loads(payload)["value"] == {"moisture": 0}


def test_the_page_is_served_as_new_says(micropython32, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    fill_in(new("irrigation-page", tmp_path), app={"port": port})
    password = read_app(tmp_path).settings.secrets["page_password"]
    login = "Basic " + base64.b64encode(f":{password}".encode()).decode()
    url = f"http://127.0.0.1:{port}"
    with run_virtual(tmp_path, until=f"the page is at {url}\n"):
        assert "The valve is shut" in ask(url, "GET", "/", Authorization=login)[1]


@pytest.mark.parametrize(
    "template, status", [("logger", 1), ("irrigation", 0), ("irrigation-page", 1)]
)
def test_deploy_tells_a_pico_w_to_freeze_the_library(
    template, status, micropython32, tmp_path, capsys
):
    app = new(template, tmp_path / "app")
    with VirtualBoard(tmp_path / "flash", heap_kib=PICO_W_KIB, wifi=True) as board:
        done = perdure(capsys, "deploy", app, "--port", board.port, "--no-follow")
    assert done.status == status  # A refusal, or only a warning.
    assert "Freeze the library with `perdure firmware`" in done.err
    need_kib = int(re.search(r"needs about (\d+) KiB", done.err)[1])
    shown_kib = re.search(rf"^\| `{template}` \| (\d+)", page("recipes.md"), re.M)[1]
    assert abs(need_kib - int(shown_kib)) <= 5


def ask(url, method, path, body=None, **changed):
    headers = {"Authorization": LOGIN, "Origin": url, "Content-Type": FORM} | changed
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    with contextlib.closing(connection):
        connection.request(method, path, body, {k: v for k, v in headers.items() if v})
        response = connection.getresponse()
        return response.status, response.read().decode()


def connect(board):
    return socket.create_connection(("127.0.0.1", urlsplit(board.url(PORT)).port), 30)


def status_of(client):
    """None if the board hangs up without an answer."""
    with client, contextlib.suppress(ConnectionResetError):
        answer = b"".join(iter(lambda: client.recv(4096), b""))
        return int(answer.split()[1]) if answer else None


@contextlib.contextmanager
def irrigation(folder, password=PASSWORD, faults=""):
    with VirtualBoard(
        folder / "board.flash", heap_kib=IRRIGATION_KIB, rtc=True, wifi=True
    ) as board:
        board.set_clock(datetime(2030, 6, 1, 12, tzinfo=UTC))
        app = new("irrigation-page", folder / "app")
        (app / "garden.py").write_text((app / "garden.py").read_text() + faults)
        board.deploy(app, secrets={"app": {"page_password": password}})
        yield board


@pytest.fixture(scope="module")
def shared_board(micropython32, tmp_path_factory):
    with irrigation(tmp_path_factory.mktemp("garden")) as board:
        board.wait_for("^the page is at")
        yield board


@pytest.fixture
def garden(shared_board):
    """With the valve shut. It must not reset or run out of heap."""
    assert ask(shared_board.url(PORT), "POST", "/stop")[0] == 303
    boots = len(shared_board.boots)
    yield shared_board
    log = "\n".join(iter(shared_board.read_line, None))
    assert "Memory" not in log and "heap" not in log
    assert len(shared_board.boots) == boots


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Basic"}, 401),
        ({"Authorization": "Basic ä"}, 400),
        ({"Authorization": "Basic bWU6"}, 401),  # "me:"
        ({"Authorization": LOGIN[:-4]}, 401),
        ({"Origin": None}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1"}, 403),  # another port is another site
    ],
)
def test_a_request_without_the_password_or_the_origin_opens_nothing(
    garden, headers, status
):
    assert ask(garden.url(PORT), "POST", "/water", **headers)[0] == status
    assert garden.read_pin(VALVE) == 0


def test_a_long_form_without_the_password_gets_its_answer(garden):
    body = "minutes=5&".ljust(600, "a")
    assert ask(garden.url(PORT), "POST", "/minutes", body, Authorization=None)[0] == 401


def test_the_page_itself_needs_the_password(garden):
    status, text = ask(garden.url(PORT), "GET", "/", Authorization=None)
    assert status == 401 and "valve" not in text


def test_the_long_cookies_of_another_server_on_the_host_do_no_harm(garden):
    assert ask(garden.url(PORT), "POST", "/water", Cookie="a=" + "b" * 6000)[0] == 303
    assert garden.read_pin(VALVE) == 1


@pytest.mark.parametrize(
    "path, body, message",
    [
        ("/minutes", "minutes=0", "minutes must be from 1 to 60"),
        ("/minutes", "minutes=61", "minutes must be from 1 to 60"),
        ("/minutes", "minutes=" + "9" * 590, "minutes must be from 1 to 60"),
        ("/minutes", "minutes=2%2C5", "minutes must be a whole number"),
        ("/minutes", "minutes=", "minutes must be a whole number"),
        ("/minutes", "minutes=%ff", "the form is not URL-encoded UTF-8"),
        ("/minutes", "minutes=%zz", "the form is not URL-encoded UTF-8"),
        ("/times", "", "the form has no times"),
        ("/times", "times", "the form has no times"),
        ("/times", "times=7:00,+25:00", "&#39;25:00&#39; is no time of day"),
        ("/times", "times=%22><b>{0}%26", "&#34;&#62;&#60;b&#62;{0}&#38;"),
        ("/times", "times=" + "<" * 590, "&#60;&#39; is no time of day"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_form_is_explained_and_stores_nothing(garden, path, body, message):
    status, text = ask(garden.url(PORT), "POST", path, body)
    assert status == 400 and message in text
    assert 'value="06:00"' in text and 'value="10"' in text


def test_blank_times_pause_the_schedule(garden):
    url = garden.url(PORT)
    assert ask(url, "POST", "/times", "times=+")[0] == 303
    assert "Next: never" in ask(url, "GET", "/")[1]
    assert ask(url, "POST", "/times", "times=+6am+")[0] == 303
    assert "Next: 2030-06-02T06:00:00+00:00" in ask(url, "GET", "/")[1]


def test_the_history_shows_the_last_ten_entries_newest_first(garden):
    for path in ["/water", "/stop"] * 6:
        ask(garden.url(PORT), "POST", path)
    events = re.findall(r"00:00  (\w+) by", ask(garden.url(PORT), "GET", "/")[1])
    assert events == ["stop", "start"] * 5


@pytest.mark.parametrize(
    "request_bytes, status",
    [
        (b"GET /%s HTTP/1.0\r\n" % (b"a" * 300), 400),
        (b"GET / HTTP/1.0\r\nHost: ".ljust(8192, b"a"), 400),
        (b"GET / HTTP/1.0\r\n" + b"".join(b"%05x:\r\n" % n for n in range(1022)), 400),
        (b"POST /water HTTP/1.0\r\nContent-Length: -1\r\n\r\n", 400),
        (b"POST /water HTTP/1.0\r\nContent-Length: 601\r\n\r\n", 413),
        (b"\x16\x03\x01\xff\n", 400),  # as from https://
    ],
    ids=[
        "long path",
        "endless line",
        "many lines",
        "negative body",
        "long body",
        "no HTTP",
    ],
)
def test_a_request_beyond_a_limit_is_refused_at_once(garden, request_bytes, status):
    client = connect(garden)
    client.sendall(request_bytes)
    assert status_of(client) == status


def test_clients_that_stall_hold_up_neither_the_valve_nor_the_page_for_long(garden):
    ask(garden.url(PORT), "POST", "/water")
    garden.advance(10 * MINUTE - 3000)
    stalled = [connect(garden) for _ in range(3)]
    for client in stalled:  # Each with all that the board will hold for one.
        client.sendall(b"POST /%s HTTP/1.0\r\n" % (b"a" * 230))
        for name in b"Authorization", b"Content-Type", b"Host", b"Origin":
            client.sendall(name + b": " + b"a" * 230 + b"\r\n")
        client.sendall(b"Content-Length: 600\r\n\r\n" + b"a" * 599)
    assert [status_of(connect(garden)) for _ in range(20)] == [None] * 20
    assert garden.read_pin(VALVE) == 1

    garden.advance(3100)
    assert garden.read_pin(VALVE) == 0
    garden.advance(2000)
    assert [status_of(client) for client in stalled] == [None] * 3
    assert "stop by timer" in ask(garden.url(PORT), "GET", "/")[1]


FAULTS = """
import time
Garden.set_minutes = lambda self, minutes: time.sleep(1000 / (minutes - 1))

import server
refusal = server.Server._refusal
server.Server._refusal = lambda self, request: (
    bytes(1_000_000) if request.query_string else refusal(self, request)
)
"""


def test_a_request_that_fails_before_it_is_admitted_leaves_the_valve_open(
    micropython32, tmp_path
):
    with irrigation(tmp_path, faults=FAULTS) as board:
        board.wait_for("^the page is at")
        ask(board.url(PORT), "POST", "/water")
        assert ask(board.url(PORT), "GET", "/?fail", Authorization=None)[0] == 500
        board.wait_for("^MemoryError")
        assert board.read_pin(VALVE) == 1


def test_an_error_and_ctrl_c_shut_the_valve_and_a_hang_resets_the_board(
    micropython32, tmp_path
):
    with irrigation(tmp_path, faults=FAULTS) as board:
        board.wait_for("^the page is at")
        url = board.url(PORT)
        ask(url, "POST", "/water")
        assert board.read_pin(VALVE) == 1
        assert ask(url, "POST", "/minutes", "minutes=1")[0] == 500
        assert board.read_pin(VALVE) == 0

        with pytest.raises(ConnectionError):
            ask(url, "POST", "/minutes", "minutes=2")
        board.wait_for("^the page is at")
        assert board.boots[-1].cause == "watchdog"

        ask(board.url(PORT), "POST", "/water")
        assert board.read_pin(VALVE) == 1
        # With `resume` there is no soft reset, which would also clear the pin.
        assert board.mpremote("resume", "exec", "print(valve.value())").split() == ["0"]


@pytest.mark.parametrize("password", [None, "eleven long"])
def test_without_a_good_password_there_is_no_page(password, micropython32, tmp_path):
    with irrigation(tmp_path, password) as board:
        board.wait_for('^no page: .* needs a "page_password"')
        board.wait_for("Wi-Fi is up")
        with pytest.raises(TimeoutError):
            board.url(PORT, timeout_s=0.2)
