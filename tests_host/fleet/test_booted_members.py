"""Clusters of real processes that `boot()` starts, on loopback and over a pty."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from dev.loopback import (
    FARM,
    Library,
    MicroPython,
    Process,
    free_ports,
    over_udp,
    write_app,
)
from perdure import PENDING
from perdure.cluster import ClusterError
from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import bundle
from support.fleets import KEY, PATIENCE_S, client_of, eventually, wait_for_members
from support.journal_samples import perdure
from support.serial_wire import Wire

ASKER = Path(__file__).with_name("asking_app.py")
FIELDS = [f"field-{number}" for number in range(12)]


@pytest.fixture(params=["cpython", "micropython"])
def python(request):
    if request.param == "micropython":
        build, library = map(request.getfixturevalue, ["micropython32", "library"])
        return MicroPython(build, library, 160, in_rom=True)


def ask(client, *request):
    """Uses a short timeout, as a request to a killed member is never answered."""
    return client.wait(client.cluster.request(*request, timeout_ms=1000))


def places_among(client, names):
    def places():
        found = {field: ask(client, "tally", field, 1)["on"] for field in FIELDS}
        return sorted(set(found.values())) == names and found

    wait_for_members(client, names)
    return eventually(places)


def test_work_leaves_a_killed_member_and_returns(start, micropython32, library):
    ports = free_ports(3)
    board = MicroPython(micropython32, library, 160)
    plain = Path(__file__).with_name("plain_member.py")
    laptop = start("laptop", over_udp(ports[0], ports))
    north = start("north", over_udp(ports[1], ports[:1]), board, plain)
    south = start("south", over_udp(ports[2], ports[:1]), board, plain)
    with client_of(laptop.folder) as client:
        before = places_among(client, ["laptop", "north", "south"])
        old_id = client.cluster.member("north").id
        north.kill()
        during = places_among(client, ["laptop", "south"])
        assert {before[f] for f in FIELDS if during[f] != before[f]} == {"north"}
        north.start()
        assert places_among(client, ["laptop", "north", "south"]) == before
        assert client.cluster.member("north").id != old_id
        laptop.kill()  # The only seed.
        places_among(client, ["north", "south"])
    assert "Error" not in laptop.log + north.log + south.log


def test_what_a_member_acknowledged_survives_kills_amid_requests(
    start, micropython32, library
):
    ports = free_ports(3)
    laptop = start("laptop", over_udp(ports[0], ports))
    boards = {
        "rom": MicroPython(micropython32, library, 160, in_rom=True),
        "mpy": MicroPython(micropython32, library, 272),
    }
    members = [
        start(name, over_udp(port, ports), boards[name])
        for name, port in zip(boards, ports[1:])
    ]
    with client_of(laptop.folder) as client:
        for member in members * 2:
            name = member.folder.name
            before = litres_on(client, name)
            asked = [
                client.cluster.request("meter", name, 1, 1000, 1) for _ in range(40)
            ]
            client.run_until(lambda asked=asked: outcome(asked[4]) is not PENDING)
            member.kill()
            client.run_until(lambda asked=asked: PENDING not in map(outcome, asked))
            member.start()
            acknowledged = max([before] + [outcome(each) or 0 for each in asked])
            assert acknowledged <= litres_on(client, name) <= before + 40
        assert all(litres_on(client, name) > 0 for name in boards)
    assert "Error" not in "".join(member.log for member in [laptop, *members])


def litres_on(client, name):
    return eventually(lambda: [ask(client, "meter", name, "read")])[0]


def outcome(future):
    try:
        return future.poll()
    except ClusterError:
        return None


@pytest.fixture
def wire():
    wire = Wire()
    yield wire
    wire.cut()


def test_a_cluster_on_a_uart_outlives_a_kill(start, python, wire, capsys):
    board = start("north", {"name": "farm", "uart": wire.ends[0]}, python)
    with client_of(board.folder, wire.ends[1]) as client:
        assert litres_on(client, "north") == 0
        assert client.request("meter", "north", 7) == 7
        board.kill()
        board.start()
        assert litres_on(client, "north") == 7
    other = start("south", {"name": "farm", "uart": wire.ends[1]}, main=ASKER)
    eventually(lambda: "['north', 'south'] 7" in other.log)
    other.kill()
    options = "--app", board.folder, "--serial", wire.ends[1], "--timeout", PATIENCE_S
    asked = perdure(capsys, "cluster", "request", "meter", "north", "2", *options)
    assert (asked.status, asked.out) == (0, "9\n")


def test_an_app_can_be_a_client_and_then_hosts_nothing(start, python):
    own, other = free_ports(2)
    start("north", over_udp(own, [own]))
    app = start("desk", over_udp(other, [own], client=True), python, ASKER)
    eventually(lambda: "['north'] 0" in app.log)


def last_words(folder, python):
    with Process(folder, python) as app:
        assert app.child.wait(PATIENCE_S) == 1
    assert KEY not in app.log
    return app.log.splitlines()[-1]


def test_a_port_in_use_is_named(python, tmp_path):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        write_app(tmp_path, FARM, "north", KEY, over_udp(port, []))
        said = last_words(tmp_path, python)
    assert f"cannot listen at 127.0.0.1:{port}: the port is in use" in said


def test_a_missing_key_is_named_by_boot_and_by_deploy(python, tmp_path, capsys):
    write_app(tmp_path, FARM, "north", KEY, over_udp(*free_ports(1), []))
    (tmp_path / "perdure.secrets.json").unlink()
    assert '"cluster.key" is missing' in last_words(tmp_path, python)
    assert not (tmp_path / "perdure-state").exists()
    refused = perdure(capsys, "deploy", tmp_path, "--port", tmp_path / "no port")
    assert refused.status == 1 and '"cluster.key" is missing' in refused.err


def test_a_serial_port_that_is_not_there_is_named(python, tmp_path):
    write_app(tmp_path, FARM, "north", KEY, {"name": "farm", "uart": "unplugged"})
    assert "cannot open the cluster's uart, 'unplugged'" in last_words(tmp_path, python)


def test_an_app_without_a_cluster_loads_none_of_it(python, tmp_path):
    (tmp_path / "perdure.json").write_text('{"journal_kib": 64}')
    (tmp_path / "main.py").write_text(
        "import sys, perdure\nprint(perdure.boot().cluster, *sys.modules)"
    )
    with Process(tmp_path, python) as app:
        assert app.child.wait(PATIENCE_S) == 0
    assert app.log.startswith("None ") and "flash" in app.log
    assert "cluster" not in app.log and "remote" not in app.log


def test_deploy_sends_the_cluster_layers_exactly_when_the_settings_name_one(tmp_path):
    def send():
        files = bundle(read_app(tmp_path / "app"), None)
        return {name.split("/")[2] for name in files if name.count("/") > 2}

    write_app(tmp_path / "app", FARM, "north", KEY, over_udp(*free_ports(1), []))
    base = {"_io", "actor", "persistence", "flash", "device"}
    assert send() == base | {"cluster", "remote"}
    (tmp_path / "app/perdure.secrets.json").unlink()
    (tmp_path / "app/perdure.json").write_text(json.dumps({"node_name": "north"}))
    assert send() == base


def test_a_board_without_the_cluster_layers_is_told_what_to_install(
    micropython32, library, tmp_path
):
    base = shutil.copytree(library.folder, tmp_path / "lib")
    for path, _ in json.loads((base / "package-cluster.json").read_text())["urls"]:
        (base / path).unlink()
    write_app(tmp_path, FARM, "north", KEY, over_udp(*free_ports(1), []))
    board = MicroPython(micropython32, Library(base, library.image), 256)
    assert last_words(tmp_path, board).endswith("package-cluster.json.")
