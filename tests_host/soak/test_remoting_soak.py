"""The ordered channel's seeded tests, with many more seeds; real old releases."""

import runpy
import shutil
import subprocess

import pytest

from perdure import AskTimeout
from perdure.remote import UdpTransport
from support.board_scripts import ROOT
from support.remote_nodes import Laptop, Node

RELEASES = {"0.2.0": "839ed7c", "0.3.0": "7eba874"}
REFUSAL = " runs a release that does not encrypt, such as 0.2.0 or 0.3.0"
CHANNEL = runpy.run_path(ROOT / "tests_device/remote/test_remote_channel.py")


@pytest.mark.parametrize("scenario", ["mixed_sizes", "dialling_at_once", "reboots"])
def test_remoting_keeps_its_guarantees_under_500_random_seeds(scenario):
    for seed in range(100, 600):
        print("seed", seed)
        CHANNEL[scenario](seed)


@pytest.fixture(params=RELEASES)
def old_lib(request, tmp_path):
    archive = ["git", "archive", "--format=tar", f"--output={tmp_path / 'old.tar'}"]
    subprocess.run([*archive, RELEASES[request.param], "lib"], cwd=ROOT, check=True)
    shutil.unpack_archive(tmp_path / "old.tar", tmp_path)
    assert request.param in (tmp_path / "lib/perdure/__init__.py").read_text()
    return str(tmp_path / "lib")


def test_an_old_release_that_dials_is_refused_by_name(interpreter, old_lib, capsys):
    with Laptop(UdpTransport("127.0.0.1", 0)) as new:
        with Node(interpreter, 0, "client", new.remote.address, lib=old_lib) as old:
            new.run_until(lambda: new.remote.dropped.get("old release", 0) >= 3)
        assert new.remote.links == {}
    assert capsys.readouterr().err.count(old.address + REFUSAL) == 1


def test_an_old_release_that_is_dialled_is_refused_by_name(interpreter, old_lib, capfd):
    with Node(interpreter, 0, "run_forever", lib=old_lib) as old:
        with Laptop(UdpTransport("127.0.0.1", 0)) as new:
            with pytest.raises(AskTimeout, match="update all members together"):
                new.ask(old.address, "echo", 1)
    logged = capfd.readouterr().err
    assert old.address + REFUSAL in logged
    assert "unknown version" in logged  # The old node's own line.
