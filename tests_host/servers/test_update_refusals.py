"""What a managed board refuses, by name, while its app runs on; and what nobody else sees."""

import base64
import random
import shutil
import time

import pytest

from dev.managed_site import COUNTER, PASSWORD
from perdure import codec
from perdure.management import protocol
from perdure.management.protocol import FLEET_SECRET_FILE, STAGING
from perdure_tools.deploy.main_scripts import APP_MAIN
from perdure_tools.management import session, staging
from perdure_tools.management.fleet import Fleet
from perdure_tools.management.session import NoHeap, Refused
from support.deploy_samples import all_files_on, assert_refused
from support.journal_samples import perdure
from support.managed import (
    app_files,
    assert_runs_on,
    command,
    deploy,
    meanwhile,
    running,
    session_with,
)


def record_sent(monkeypatch):
    sent, send = [], Fleet.send

    def record(fleet, name, message, *rest):
        sent.append(message)
        send(fleet, name, message, *rest)

    monkeypatch.setattr(Fleet, "send", record)
    return sent


def test_a_wrong_key_is_refused_by_the_laptop_and_by_the_board(
    site, capsys, monkeypatch
):
    board = running(site)
    (own,) = site.app.glob("perdure-key-*.pem")
    own.unlink()
    assert_refused(deploy(capsys, site), "there is no private key")
    assert perdure(capsys, "keygen", site.app, "--replace").status == 0
    assert_refused(deploy(capsys, site), f"wrong key: north obeys only {own.name}")
    assert_refused(deploy(capsys, site, to="n*"), "north has another key")

    def any_key(self, hello):
        return next(iter(self.fleet.keys.values()))

    monkeypatch.setattr(session.Session, "_key_for", any_key)
    assert_refused(deploy(capsys, site), "north refuses the signature")
    board.wait_for("management refuses a request: wrong key")
    assert_runs_on(board)


def test_a_board_without_a_key_listens_to_nothing(site, capsys):
    board = site.plug_in("north")
    board.deploy(site.app, node_name="south", management=None)
    board.wait_for("Wi-Fi is up")
    outcome = deploy(capsys, site, "--wait", 2, to="south")
    assert_refused(outcome, "no board named south has been heard")
    assert "Received SUBSCRIBE from south" not in site.server.log


def test_a_board_that_lacks_the_fleets_secret_gets_nothing_unless_it_is_trusted(
    site, capsys, tmp_path
):
    (key,) = site.app.glob("perdure-key-*.pem")
    shutil.move(key, tmp_path)
    board = site.plug_in("north")
    shutil.move(tmp_path / key.name, key)
    assert_refused(
        deploy(capsys, site), "north cannot prove that it is one of the app's"
    )
    assert FLEET_SECRET_FILE not in app_files(board)
    assert deploy(capsys, site, "--trust").status == 0
    assert command(capsys, site, "doctor", "--to", "north").status == 0


def test_the_broker_sees_no_secret_and_the_board_holds_no_private_key(site, capsys):
    board = running(site)
    seen = site.server.observe()
    site.edit(PASSWORD, "another horse", "perdure.secrets.json")
    site.edit("version 1", "version 2")
    assert deploy(capsys, site).status == 0
    assert (
        "version 2" in command(capsys, site, "logs", "--to", "north", "--no-follow").out
    )
    assert "litres" in command(capsys, site, "inspect", "--to", "north").out
    traffic, files = b"".join(seen.payloads()), all_files_on(board)
    assert len(traffic) > 20_000
    for text in (
        b"horse",
        b"version 2",
        b"litres",
        b"perdure.json",
        files[FLEET_SECRET_FILE],
    ):
        assert text not in traffic
    lines = next(site.app.glob("perdure-key-*.pem")).read_bytes().splitlines()
    flash = board.flash_path.read_bytes()
    assert not any(
        line in flash or base64.b64decode(line) in flash for line in lines[8:-2]
    )


@pytest.mark.parametrize("name, mode", [(APP_MAIN, "a"), ("main.py", "w")])
def test_code_that_a_thief_put_on_a_board_is_never_run_on_the_laptop(
    site, capsys, name, mode
):
    board = running(site)
    site.edit("version 1", "version 2")
    assert "replays as before" in command(capsys, site, "check", "--to", "north").out
    code = COUNTER + "# more"
    change = f"with open({name!r}, {mode!r}) as f: f.write({code!r})"
    board.mpremote("exec", change, "reset")
    outcome = command(capsys, site, "check", "--to", "north")
    assert outcome.status == 0 and "as before" not in outcome.out
    assert "the old code is not known" in outcome.out


def test_a_recorded_update_does_nothing_later_or_on_another_board(
    site, capsys, monkeypatch
):
    north, south = running(site), running(site, "south")
    with monkeypatch.context() as patch:
        recorded = record_sent(patch)
        site.edit("version 1", "version 2")
        assert deploy(capsys, site).status == 0
    site.edit("version 2", "version 3")
    assert deploy(capsys, site).status == 0
    north.wait_for("version 3")
    for name, board in ("north", north), ("south", south):
        before = all_files_on(board).keys(), app_files(board)
        with session_with(site, name) as open_meanwhile:
            for message in recorded:
                open_meanwhile.fleet.send(name, message)
                open_meanwhile.space()
        assert (all_files_on(board).keys(), app_files(board)) == before
        assert_runs_on(board)


def test_a_signature_for_one_board_is_refused_by_another_with_the_same_challenge(site):
    running(site)
    south = running(site, "south")
    with session_with(site, "south") as board:
        hello = board.await_hello(time.monotonic() + 10)
        head = protocol.ENTER_SAFE_MODE + bytes(16) + hello.challenge
        key = board.fleet.keys[hello.key_id]
        board.fleet.send(
            "south", head + key.sign(protocol.SIGNED_PREFIX + head + b"north")
        )
        south.wait_for("refuses a request: wrong key")
    assert_runs_on(south)


def test_a_request_is_not_carried_out_twice_in_its_own_session(site, monkeypatch):
    board = running(site)
    with session_with(site) as remote:
        remote.ask(protocol.CLAIM)
        recorded = record_sent(monkeypatch)
        remote.ask(protocol.WRITE, "once", 0, b"x")
        write = recorded[0]
        remote.ask(protocol.DISCARD, "once")
        remote.fleet.send("north", write)
        board.wait_for("refuses a request: replayed")
        assert remote.entries("/" + STAGING) == {}


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda piece: piece[:99] + bytes([piece[99] ^ 1]) + piece[100:], "damaged"),
        (lambda piece: piece + bytes(400), "oversize"),
    ],
    ids=["damaged", "oversize"],
)
def test_a_bad_piece_is_refused(site, capsys, monkeypatch, spoil, cause):
    board, send = running(site), Fleet.send
    before = app_files(board)

    def send_spoilt(fleet, name, message, *rest):
        send(fleet, name, spoil(message) if len(message) > 1000 else message, *rest)

    monkeypatch.setattr(Fleet, "send", send_spoilt)
    site.edit("version 1", "version 2")
    assert_refused(deploy(capsys, site), cause)
    board.wait_for(f"management refuses a request: {cause}")
    assert app_files(board) == before
    assert_runs_on(board)


def test_the_board_writes_only_the_apps_files_into_the_staging_folder(site):
    board = running(site)
    before = all_files_on(board).keys()
    outside = "../main.py /main.py files/../../x files//x files/.. files\\..\\x".split()
    outside += ["files/perdure-journal/000-of-016", "files/Perdure-Journal", "a\0b", ""]
    with session_with(site) as remote:
        with pytest.raises(Refused, match="has not claimed the board"):
            remote.ask(protocol.WRITE, "files/main.py", 0, b"x")
        remote.ask(protocol.CLAIM)
        for name in outside:
            with pytest.raises(Refused, match="is outside the app"):
                remote.ask(protocol.WRITE, name, 0, b"x")
        with pytest.raises(Refused, match="is outside the app"):
            remote.ask(protocol.DISCARD, "../main.py")
        with pytest.raises(Refused, match="a piece of 1100 bytes is oversize"):
            remote.ask(protocol.WRITE, "files/a", 0, bytes(1100))
        with pytest.raises(Refused, match="old.mpy is not of .mpy version 6"):
            remote.ask(protocol.WRITE, "files/old.mpy", 0, b"M\x05\x02\x1f")
    assert all_files_on(board).keys() == before
    assert_runs_on(board)


def test_a_module_of_another_mpy_version_is_refused(site, capsys):
    board = running(site)
    (site.app / "driver.mpy").write_bytes(b"M\x05\x02\x1f")
    expected = "driver.mpy is of .mpy version 5, and the board takes version 6"
    assert_refused(deploy(capsys, site), expected)
    assert_runs_on(board)


def test_a_secret_is_not_dropped_by_mistake(site, capsys):
    board = running(site)
    site.write({"perdure.secrets.json": "{}"})
    assert_refused(deploy(capsys, site), 'it would lose "wifi.password"')
    assert_runs_on(board)
    assert deploy(capsys, site, "--overwrite", "perdure.secrets.json").status == 0


def test_a_full_filesystem_is_refused_and_left_as_it_was(site, capsys, monkeypatch):
    board = running(site)
    before = all_files_on(board).keys()
    site.write({"a.txt": "a" * 600_000, "b.txt": "b" * 600_000})
    assert_refused(deploy(capsys, site), "filesystem is too full: the new files need")
    # As if the app had taken the room meanwhile.
    monkeypatch.setattr(staging, "require_room", lambda *_: None)
    assert_refused(deploy(capsys, site), "the filesystem of north is full")
    assert all_files_on(board).keys() == before
    assert_runs_on(board)


def test_two_updates_cannot_run_at_once(site, capsys):
    board = running(site)
    site.edit("version 1", "version 2")
    with session_with(site) as rival:
        rival.ask(protocol.CLAIM)
        with rival.kept_alive(protocol.CLAIM):
            assert_refused(deploy(capsys, site), "two cannot run at once")
            assert command(capsys, site, "doctor", "--to", "north").status == 0
    assert_runs_on(board)

    def claim_during_the_trial():
        board.wait_for("version 2")
        with session_with(site) as late, pytest.raises(Refused, match="is on trial"):
            late.ask(protocol.CLAIM)

    with meanwhile(claim_during_the_trial):
        assert deploy(capsys, site).status == 0


def test_the_claim_of_a_laptop_that_was_killed_lapses(site, capsys):
    board = running(site)
    site.edit("version 1", "version 2")
    with session_with(site) as killed:
        killed.ask(protocol.CLAIM)
        board.advance(17_000)
        assert deploy(capsys, site).status == 0


def mutated(chance, message):
    at = chance.randrange(len(message))
    return chance.choice(
        [
            message[:at],
            message[:at]
            + bytes([message[at] ^ 1 << chance.randrange(8)])
            + message[at + 1 :],
            message + chance.randbytes(chance.choice([1, 16, 700])),
            message[:at] + chance.randbytes(len(message) - at),
            message[:1] + chance.randbytes(chance.randrange(400)),
            chance.randbytes(chance.randrange(1500)),
        ]
    )


def any_value(chance, depth=0):
    values = [
        None,
        True,
        -1,
        0,
        1,
        4096,
        1 << 31,
        1 << 70,
        0.5,
        "",
        "/",
        "/main.py",
        "é",
    ]
    values += ["files/a", "files/a/b", "x" * 300, b"", chance.randbytes(40), {}, ()]
    if depth < 2 and chance.random() < 0.1:
        return [any_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    return chance.choice(values)


def test_no_message_upsets_the_reader_of_requests(new_site, kind, monkeypatch):
    site = new_site(kind=kind, wifi=None)
    board, chance = running(site, heap_kib=160), random.Random(17)
    before, recorded = app_files(board), record_sent(monkeypatch)
    with session_with(site) as remote:
        remote.ask(protocol.CLAIM)
        remote.ask(protocol.WRITE, "files/a", 0, bytes(900))
        genuine = recorded[:]
        # Refusals are what is expected here, and no reason to give the session up.
        with monkeypatch.context() as patch:
            patch.setattr(session.Session, "_count_refusal", lambda *_: False)
            for _ in range(300):
                for message in chance.choices(genuine, k=4):
                    remote.fleet.send("north", mutated(chance, message))
                remote.space()

        # With the key, too: any fields for each request, and bodies that are no CBOR.
        monkeypatch.setattr(session, "_MOST_REFUSALS", 1)
        requests = set(range(-1, 16)) - {protocol.CLOSE, protocol.RESTART}
        outcomes = set()
        for _ in range(1200):
            fields = [any_value(chance) for _ in range(chance.randrange(4))]
            body = codec.encode([chance.choice(sorted(requests)), *fields])
            if chance.random() < 0.2:
                body = mutated(chance, body)[:1000]
                if body[1:2] in (bytes([protocol.CLOSE]), bytes([protocol.RESTART])):
                    continue
            try:
                remote._ask(remote._keyring, body, 10)
                outcomes.add("answered")
            except (Refused, NoHeap):
                outcomes.add("refused")
            except session.SessionLost:
                pytest.fail(f"{body}: {[*iter(board.read_line, None)]}")
        assert outcomes == {"answered", "refused"}
    assert app_files(board) == before
    assert not any("crashes" in name for name in all_files_on(board))
    assert_runs_on(board)
