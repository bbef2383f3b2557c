"""`perdure check`, on its sources, on the templates and on an earlier release's journals."""

import subprocess
import zlib
from pathlib import Path

import pytest
from checked_apps import (
    METER,
    MQTT,
    NO_OLD_CODE,
    check,
    edited,
    meter_journal,
    said,
    written_by,
)

from perdure_tools.cli import main
from perdure_tools.deploy.app import read_app

ROOT = Path(__file__).parents[3]
DOUBLED = edited(METER, "+= event.litres", "+= 2 * event.litres")


@pytest.fixture
def perdure_check(tmp_path, monkeypatch, capsys):
    """Runs it in a folder with app/main.py and north.journal."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    Path("app").mkdir()
    Path("app/main.py").write_text(METER)
    Path("north.journal").write_bytes(meter_journal(3))

    def run(*arguments):
        status = main(["check", "--app", "app", *arguments])
        out, err = capsys.readouterr()
        return status, (out + err).splitlines()

    return run


def commit():
    identity = (
        "-c user.name=Test -c user.email=test@example.org -c commit.gpgsign=false"
    )
    for command in "init -q", "add app", identity + " commit -qm app":
        subprocess.run(["git", *command.split()], check=True)


def test_gits_head_is_the_old_code_once_the_app_differs_from_it(perdure_check):
    commit()
    assert perdure_check("north.journal") == (
        0,
        [
            "-- the app is as in git's HEAD. To compare with other code, give --old",
            "north.journal: 1 actor replays (3 events)",
            "  note: " + NO_OLD_CODE,
        ],
    )
    Path("app/main.py").write_text(DOUBLED)
    assert perdure_check("north.journal") == (
        1,
        [
            "-- the old code is taken from git's HEAD",
            "north.journal: 1 difference",
            "  differs: the actor 'meter' recovers litres as 12, and the old code as 6",
        ],
    )
    assert [path.name for path in Path("app").iterdir()] == ["main.py"]
    assert Path("north.journal").read_bytes() == meter_journal(3)


def test_a_folder_of_backups_is_each_of_them_and_unchanged_code_is_not_run(
    perdure_check,
):
    Path("south.journal").write_bytes(meter_journal(3))
    unchanged = ".journal: the code and settings are unchanged, so nothing is replayed"
    assert perdure_check(".", "missing", "--old", "app") == (
        1,
        [
            "north" + unchanged,
            "south" + unchanged,
            "perdure: there is no port, folder or file named missing",
        ],
    )


def test_old_code_or_an_app_that_is_not_there_is_named(perdure_check, tmp_path):
    assert perdure_check("north.journal", "--old", "v1") == (
        1,
        [
            f"perdure: there is no folder v1, and {tmp_path / 'app'} is in no git repository"
        ],
    )
    commit()
    assert perdure_check("north.journal", "--old", "v1") == (
        1,
        ["perdure: there is no folder or git revision named v1"],
    )
    assert perdure_check("--app", "gone") == (1, ["perdure: there is no folder gone"])
    Path("new").mkdir()
    Path("new/main.py").write_text(METER)
    assert perdure_check("north.journal", "--app", "new", "--old", "HEAD") == (
        1,
        [f"perdure: revision HEAD has no main.py in {tmp_path / 'new'}"],
    )


@pytest.mark.parametrize(
    "data, why",
    [(b"", " is empty"), (b"hello", ": the image is not blank, and holds no journal")],
)
def test_a_file_that_is_no_journal_is_named(perdure_check, data, why):
    Path("north.journal").write_bytes(data)
    status, lines = perdure_check("north.journal")
    assert (status, lines[1:]) == (
        1,
        [
            "north.journal: nothing could be replayed",
            "  note: could not be checked: north.journal" + why,
        ],
    )


def test_a_blank_journal_has_nothing_to_replay():
    findings = check(DOUBLED, METER, b"\xff" * 65_536)
    assert findings.summary == "the journal is empty, so there is nothing to replay"
    assert (said(findings), findings.is_incomplete) == ({}, False)


def test_damage_is_not_blamed_on_the_new_code():
    journal = bytearray(meter_journal(130))
    journal[journal.rindex(b"reading") - 100] ^= 0xFF
    findings = check("\n" + METER, METER, bytes(journal))
    repair = "`perdure repair` salvages the rest"
    assert said(findings) == {
        "notes": [
            f"the journal is damaged: event 127 of 'meter' cannot be read. {repair}",
            "could not be checked: the actor 'meter' could not recover, as with the old code: "
            f"Damaged: the flash is damaged where it holds event 127 of 'meter'. {repair}.",
        ]
    }
    assert findings.is_incomplete


@pytest.mark.parametrize(
    "template, summary",
    [
        ("counter", "1 actor replays as before (11 events)"),
        ("pulses", "1 value replays as before"),
        ("logger", "1 outbox and 1 value replay as before"),
        ("irrigation", "1 value replays as before"),
        ("irrigation-page", "1 value replays as before"),
    ],
)
def test_a_template_passes_after_an_edit(template, summary, tmp_path):
    assert main(["new", str(tmp_path), "--template", template]) == 0
    old = read_app(tmp_path).files
    # No pulse comes to a stand-in.
    writer = old["main.py"].replace(b"\nwhile True", b"\nlitres.add(1)\nwhile True")
    new = old | {"main.py": b"\n" + old["main.py"]}
    findings = check(new, old, written_by(old | {"main.py": writer}))
    assert (said(findings), findings.summary) == ({}, summary)


def test_the_water_meter_retires_its_predecessor_for_good():
    old, new = (
        read_app(ROOT / "firmware/examples" / x).files
        for x in ("actor_meter", "water_meter")
    )
    recorded = ROOT / "tests_host/examples/journals/0.2.0/water-meter-with-backlog.zlib"
    findings = check(new, old, zlib.decompress(recorded.read_bytes()), MQTT)
    assert said(findings) == {
        "irreversible": [
            "the actor 'water-meter' is retired, which deletes its events and snapshots"
        ]
    }
    assert findings.summary == "the new code retires 1 actor"
