"""`perdure cluster` against a member in a process of its own."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from dev.loopback import FARM, MicroPython, Process, free_ports, over_udp, write_app
from perdure_tools.cluster.client import KEY_VARIABLE, client_settings
from support.fleets import KEY, PATIENCE_S, client_of, eventually, wait_for_members
from support.journal_samples import perdure

NAME = "[red]n\xa0orth"
SHOWN = "[red]n\\xa0orth"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    (port,) = free_ports(1)
    main = Path(__file__).with_name("odd_member.py")
    folder = write_app(
        tmp_path_factory.mktemp("app"), main, NAME, KEY, over_udp(port, [port])
    )
    with Process(folder):
        yield folder


@pytest.fixture
def cluster(app, capsys):
    options = "--app", app, "--timeout", PATIENCE_S
    return lambda *arguments: perdure(capsys, "cluster", *options, *arguments)


@contextlib.contextmanager
def running(app, *arguments, **streams):
    command = [sys.executable, "-m", "perdure_tools", "cluster", "--timeout", "60"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*command, *arguments], cwd=app, env=environment, **streams
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def read_until(source, pattern):
    data = b""
    while not re.search(pattern, data.decode(errors="replace"), re.S):
        assert select.select([source], [], [], PATIENCE_S)[0], data
        piece = os.read(source, 4096)
        assert piece, data
        data += piece
    return data.decode(errors="replace")


def test_a_pipe_gets_the_table_once_with_names_as_text(cluster):
    heading, row = cluster().out.splitlines()
    assert re.split(" {2,}", heading.strip()) == [
        *("Member", "Address", "Uptime", "Free heap", "Activations", "Journal")
    ]
    figures = r" +127\.0\.0\.1:\d+ +0:\d\d:\d\d +- +\d+ +0% of \d+ KiB"
    assert re.fullmatch(re.escape(SHOWN) + figures, row)


def test_a_boards_row_has_its_heap_activations_and_journal(
    start, micropython32, library, capsys
):
    (port,) = free_ports(1)
    board = MicroPython(micropython32, library, 160, in_rom=True)
    folder = start("north", over_udp(port, [port]), board).folder
    with client_of(folder) as client:
        wait_for_members(client, ["north"])
        assert client.request("meter", "north", 5) == 5
    row = json.loads(perdure(capsys, "cluster", "--app", folder, "--json").out)
    assert (row["name"], row["answered"], row["activations"]) == ("north", True, 1)
    assert 0 < row["free_heap"] < 160 * 1024
    assert 0 < row["journal_used"] < row["journal_capacity"] < 64 * 1024


def test_the_table_in_a_terminal_follows_members_until_ctrl_c(start):
    ports = free_ports(2)
    north = start("north", over_udp(ports[0], ports))
    near, far = pty.openpty()
    try:
        with running(north.folder, stdout=far, stderr=far) as child:
            read_until(near, "Member.*north")
            start("south", over_udp(ports[1], ports))
            read_until(near, r"south +127\S+ +0:\d\d:\d\d")
            child.send_signal(signal.SIGINT)
            assert child.wait(PATIENCE_S) == 130
    finally:
        os.close(near)
        os.close(far)


@pytest.mark.parametrize(
    "typed, printed",
    [
        ("open", "'open'"),
        ("two words", "'two words'"),
        ("-3", "-3"),
        ('"3"', "'3'"),
        ('{"on": true}', "{'on': True}"),
        ("(1, b'a', None)", "(1, b'a', None)"),
        ("__import__('os')", "\"__import__('os')\""),
    ],
)
def test_a_message_is_json_a_literal_or_text(cluster, typed, printed):
    done = cluster("request", "echo", "it", typed)
    assert (done.status, done.out, done.err) == (0, printed + "\n", "")


def test_replies_and_errors_from_a_member_stay_text(cluster):
    assert cluster("request", "echo", "escapes", "1").out == (
        "'\\x1b]0;title\\x07[bold]\\u202e\\n'\n"
    )
    assert cluster("request", "echo", "class", "1").out == "Reading(litres=3)\n"
    assert json.loads(cluster("request", "echo", "class", "1", "--json").out) == {
        "$class": "Reading",
        "version": 1,
        "fields": {"litres": 3},
    }
    assert cluster("request", "echo", "ref", "1", "--json").status == 0
    failed = cluster("request", "broken", "it", "1")
    assert failed.status == 1 and "title" in failed.err
    assert failed.err.rstrip("\n").isprintable()


@pytest.mark.parametrize(
    "request_, cause",
    [
        (("valve", "it", "1"), "no live member offers that kind"),
        (("echo", "it", "x" * 5000), "too large"),
        (("echo", "it", "{1, 2}"), "not serialisable"),
        (("echo", "i" * 300, "1"), "an identity or topic 255"),
        (("echo", "\udcff", "1"), "surrogates"),
    ],
)
def test_a_request_that_fails_gives_one_line_with_the_cause(cluster, request_, cause):
    done = cluster("request", *request_)
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
    assert cause in done.err


def test_a_mistyped_argument_sends_nothing(cluster, capsys):
    for arguments, cause in [
        (["request", "echo", "it", "{'on': true}"], "neither JSON nor"),
        (["--seed", "127.0.0.1"], "expected HOST:PORT"),
        (["members", "--key", KEY], "unrecognized arguments"),
    ]:
        with pytest.raises(SystemExit):
            cluster(*arguments)
        assert cause in capsys.readouterr().err


def test_follow_prints_each_message_and_ends_with_its_pipe(app, cluster):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with running(app, "follow", "news", **pipes) as child:
        read_until(child.stderr.fileno(), "following 'news'")
        for message in "[1, 2]", "\x1b[2J":
            cluster("request", "echo", "publish", message)
        assert read_until(child.stdout.fileno(), "2J'\n") == "[1, 2]\n'\\x1b[2J'\n"
        child.stdout.close()
        cluster("request", "echo", "publish", "1")
        assert child.wait(PATIENCE_S) == 141


def test_the_key_comes_from_the_environment_where_there_is_no_app(
    app, tmp_path, monkeypatch, capsys
):
    def ask(*options):
        request = "request", "echo", "it", "1", "--app", tmp_path
        return perdure(capsys, "cluster", *request, *options)

    (seed,) = client_settings(app, None, [], None).seeds
    assert 'there is no "cluster" in' in ask().err
    assert f"or set {KEY_VARIABLE}" in ask("--name", "farm", "--seed", seed).err
    monkeypatch.setenv(KEY_VARIABLE, "too short")
    assert "must be text of 16" in ask("--name", "farm", "--seed", seed).err
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    assert "give --seed" in ask("--name", "farm").err
    assert ask("--name", "farm", "--seed", seed, "--timeout", PATIENCE_S).out == "1\n"


def test_a_wrong_key_is_named_at_both_ends(app, cluster, monkeypatch):
    def is_logged():
        done = cluster("--timeout", "0.3")
        assert done.status == 1 and "and with this key?" in done.err
        assert "another key" not in done.err
        return "wrong key or cluster name" in (app / "log.txt").read_text()

    monkeypatch.setenv(KEY_VARIABLE, "another key of 16 bytes")
    eventually(is_logged)


def test_a_silent_seed_is_named(tmp_path, capsys):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        write_app(tmp_path, FARM, "north", KEY, over_udp(port, [port]))
        done = perdure(capsys, "cluster", "--app", tmp_path, "--timeout", "0.2")
    assert done.status == 1 and f"no answer from 127.0.0.1:{port} in 0.2 s" in done.err


def test_the_client_listens_beyond_loopback_only_for_a_seed_that_is_there(app):
    def host(seed):
        return client_settings(app, None, [seed], None).host

    assert host("localhost:1") == host("127.0.0.2:1") == "127.0.0.1"
    assert host("192.0.2.7:1") == host("127.example:1") == "0.0.0.0"
