"""Patterns: a few boards first, the stop at a rollback, boards that are away, the table."""

import os
import re
import time

import pytest

from support.deploy_samples import assert_refused
from support.managed import assert_runs_on, command, meanwhile, running

NAMES = ["meter-1", "meter-2", "meter-3", "meter-4"]


def deploy(capsys, site, *options):
    return command(capsys, site, "deploy", "--to", "meter-*", *options)


def test_one_board_goes_first_and_a_rollback_stops_the_rest(new_site, kind, capsys):
    site = new_site(kind=kind)
    boards = {name: running(site, name) for name in [*NAMES, "valve"]}
    site.edit("version 1", "version 2")
    outcome = deploy(capsys, site)
    assert outcome.status == 0 and "4 updated" in outcome.out
    steps = re.findall(r"meter-\d: (it restarts|runs)", outcome.out)
    assert steps[:4] == ["it restarts", "runs", "it restarts", "it restarts"]
    for name in NAMES:
        boards[name].wait_for("version 2 has 3")
    assert_runs_on(boards["valve"])

    site.edit("system.run_forever()", "1 / 0")
    outcome = deploy(capsys, site, "--no-check")
    assert outcome.status == 1 and "ZeroDivisionError" in outcome.err
    (first,) = re.findall(r"(meter-\d): it restarts", outcome.out)
    assert f"1 failed ({first}), 3 left as they were" in outcome.out
    for name in set(NAMES) - {first}:
        assert_runs_on(boards[name])

    table = command(capsys, site, "doctor", "--to", "*")
    heading, *lines = table.out.splitlines()
    assert table.status == 0
    assert re.split(r"  +", heading.strip()) == (
        "Board,State,Version,Uptime,Free heap,Journal,Last crash".split(",")
    )
    for name, line in zip([*NAMES, "valve"], lines, strict=True):
        back = r" \(back from \w{8}\)" * (name == first)
        cells = rf"{name} +running +\w{{8}}{back} +\d+ s +\d+ KiB +0% of 64 KiB +none *"
        assert re.fullmatch(cells, line)


def test_a_board_that_is_away_is_waited_for_or_forgotten(new_site, kind, capsys):
    site = new_site(kind=kind)
    here, away = running(site, "meter-1"), running(site, "meter-2")
    assert command(capsys, site, "doctor", "--to", "meter-*").status == 0
    away.cut_power()
    site.edit("version 1", "version 2")

    def come_back():
        here.wait_for("version 2")
        time.sleep(1)
        away.power_on()

    with meanwhile(come_back):
        assert "2 updated" in deploy(capsys, site).out
    away.wait_for("version 2 has 3")

    away.cut_power()
    outcome = deploy(capsys, site, "--wait", 1)
    assert outcome.status == 1 and "1 had it already, 1 away (meter-2)" in outcome.out
    table = command(capsys, site, "doctor", "--to", "meter-*", "--wait", 1, "--forget")
    assert re.search(r"meter-2 +away", table.out) and "forgot meter-2" in table.out
    assert deploy(capsys, site).status == 0


def test_boards_keep_their_names_and_share_no_client_id(site, capsys):
    for name in NAMES[:2]:
        running(site, name)
    site.set(node_name="one for all")
    assert "2 had it already" in deploy(capsys, site).out
    site.set(mqtt={"broker": site.server.url, "client_id": "meter"})
    outcome = deploy(capsys, site)
    assert outcome.status == 1 and "2 refused it" in outcome.out
    assert 'every board would get the "mqtt.client_id" meter' in outcome.err


def test_any_name_stays_text(new_site, kind, capsys, tmp_path):
    site, name = new_site(kind=kind), "Köln/+ #.>[red]"
    running(site, name)
    assert name in command(capsys, site, "doctor", "--to", name).out
    folder = tmp_path / "backups"
    assert command(capsys, site, "backup", "--to", "K*", folder).status == 0
    (saved,) = folder.iterdir()
    assert saved.name == "K%C3%B6ln%2F%2B %23%2E%3E%5Bred%5D.journal"


def test_a_wrong_name_and_a_missing_server_are_named(site, capsys):
    running(site, "meter-1")
    outcome = command(capsys, site, "doctor", "--to", "metre-1", "--wait", 1)
    assert_refused(outcome, "no board named metre-1 has been heard at mqtt://")
    assert "Did you mean meter-1?" in outcome.err
    assert_refused(
        command(capsys, site, "logs", "--to", "v*"), "no board that matches v*"
    )
    site.server.stop()
    assert_refused(deploy(capsys, site), f"cannot use the broker at {site.server.url}")


def test_a_pattern_that_the_shell_has_expanded_is_named(site, capsys, monkeypatch):
    monkeypatch.chdir(site.app)
    with pytest.raises(SystemExit):
        command(capsys, site, "deploy", "--to", *sorted(os.listdir()))
    assert "Put a pattern in quotes" in capsys.readouterr().err
