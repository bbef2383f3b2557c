"""The farm example, whose settings alone put it on NATS, and `perdure cluster`."""

import contextlib
import functools
import json
import shutil

import pytest

from dev import loopback
from dev.crowd import KEY, SERVER_CONFIG
from dev.servers import NatsServer
from dev.servers.process import wait_until
from perdure.nats import NatsJournal
from perdure_tools.cluster.client import KEY_VARIABLE
from support.deploy_samples import board_with
from support.fleets import client_of, eventually
from support.journal_samples import perdure

SECRET = "not for any log"
OFFLINE_APP = """
import perdure
from perdure.nats import NatsJournal, NatsOutbox
from perdure.persistence import PersistentActor

class Meter(PersistentActor):
    persistence_id = "meter"

    def __init__(self, board):
        pass

    def receive_recover(self, litres):
        pass

    def receive_command(self, litres):
        self.persist(litres, lambda litres: print("stored", litres))

system = perdure.boot({"meter": Meter}, {"meter": lambda board: board})
system.spawn(lambda: NatsOutbox("meter", NatsJournal(system.nats), "north/meter"))
system.cluster.request("meter", "north", 25)
system.run_forever()
"""


@pytest.fixture(scope="module")
def board(tmp_path_factory, micropython32):
    library = loopback.compile_library(tmp_path_factory.mktemp("mpy"))
    return loopback.MicroPython(micropython32, library, 256, in_rom=True)


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with contextlib.ExitStack() as stack:
        yield stack


def app(folder, server, main=loopback.FARM, secrets=None, client=False, **nats):
    loopback.write_nats_app(folder, main, folder.name, KEY, [server.url], **nats)
    hidden = {"cluster": {"key": KEY, "client": client}, "nats": secrets}
    (folder / "perdure.secrets.json").write_text(json.dumps(hidden))
    return folder


def test_members_and_clients_join_with_tls_and_a_password(
    tmp_path, stack, board, certificates, capsys
):
    options = {"tls": certificates, "user": "farm", "password": SECRET}
    server = NatsServer(tmp_path / "nats", config=SERVER_CONFIG, **options)
    stack.enter_context(server)
    nats = {"user": "farm", "ca_file": "ca.der", "secrets": {"password": SECRET}}
    for name, runs_on in ("north", board), ("south", None), ("shed", board):
        folder = app(tmp_path / name, server, client=name == "shed", **nats)
        shutil.copy(certificates.ca_der, folder / "ca.der")
        stack.enter_context(loopback.Process(folder, runs_on))

    def cluster(*arguments):
        options = "--app", folder, "--timeout", 60, "--json"
        output = perdure(capsys, "cluster", *options, *arguments).out
        return [json.loads(line) for line in output.splitlines()]

    eventually(lambda: [row["name"] for row in cluster()] == ["north", "south"])
    for kind, identity in ("meter", "north"), ("meter", "shed"), ("tank", "rain"):
        eventually(functools.partial(cluster, "request", kind, identity, "read"))
        assert cluster("request", kind, identity, "7") == [7]
    assert len(list(tmp_path.glob("*/perdure-state"))) == 3  # For the crash logs.
    assert not list(tmp_path.glob("*/perdure-state/journal*"))


def test_a_board_works_offline_then_joins_and_ships(tmp_path, stack, board):
    server = NatsServer(tmp_path / "nats", config=SERVER_CONFIG, token=SECRET)
    stack.callback(server.close)
    (tmp_path / "app.py").write_text(OFFLINE_APP)
    folder = app(
        tmp_path / "north",
        server,
        tmp_path / "app.py",
        {"token": SECRET},
        journal="flash",
    )
    north = stack.enter_context(loopback.Process(folder, board))
    for words in "stored 25", "goes on trying NATS after NatsUnavailable":
        wait_until(lambda words=words: words in north.log, lambda: north.log)
    server.start()
    with client_of(folder) as client:
        assert client.cluster.members() == ["north"]
        journal = NatsJournal(client.system.nats)
        (event,) = eventually(
            lambda: client.wait(journal.replay_messages("north/meter", 1, 9, 9))
        )
    assert list(folder.glob("perdure-state/journal*"))
    assert event.payload == 25 and SECRET not in north.log


@pytest.mark.parametrize(
    "options, words",
    [
        (None, "no connection to 127.0.0.1"),
        ({"jetstream": False}, "JetStream is off"),
        ({"token": SECRET}, "the server refuses the credentials"),
        ({}, "no member of 'farm' is connected"),
    ],
)
def test_the_command_says_why_it_cannot_join(tmp_path, stack, capsys, options, words):
    server = NatsServer(tmp_path / "nats", **options or {})
    stack.callback(server.close)
    if options is not None:
        server.start()
    folder = loopback.write_app(
        tmp_path / "a", loopback.FARM, "a", KEY, {"name": "farm"}
    )
    arguments = (
        "--app",
        folder,
        "--server",
        server.url,
        "--timeout",
        30 if options else 2,
    )
    outcome = perdure(capsys, "cluster", *arguments)
    assert outcome.status == 1 and f"cannot join through NATS: {words}" in outcome.err


def test_a_deployed_board_joins_and_one_without_its_certificate_is_refused(
    tmp_path, stack, micropython32, certificates, capsys
):
    server = stack.enter_context(NatsServer(tmp_path / "nats", tls=certificates))
    folder = app(tmp_path / "north", server, ca_file="ca.der")
    settings = json.loads((folder / "perdure.json").read_text())
    (folder / "perdure.json").write_text(json.dumps(settings | {"wifi": {"ssid": "x"}}))
    board = stack.enter_context(
        board_with(tmp_path / "flash", micropython32, heap_kib=320)
    )
    deploy = "deploy", folder, "--port", board.port, "--no-follow"
    assert 'tls:// needs "nats.ca_file"' in perdure(capsys, *deploy).err
    shutil.copy(certificates.ca_der, folder / "ca.der")
    assert perdure(capsys, *deploy).status == 0
    with client_of(folder) as client:
        assert client.request("tank", "rain", 7) == 7
