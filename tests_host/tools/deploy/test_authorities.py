"""A `ca_file` that would stop the boot is refused on the laptop, by its cause."""

import json

import pytest

from dev.servers.certificates import Certificates
from support.deploy_samples import assert_refused, files_on, write_app
from support.firmware_samples import PICOS, rp2_firmware
from support.journal_samples import perdure

SETTINGS = {"mqtt": {"broker": "mqtts://127.0.0.1:1", "ca_file": "ca.pem"}}
APP = {
    "main.py": "import perdure\nperdure.boot()",
    "perdure.json": json.dumps(SETTINGS),
}
KEY = b"-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("authority")).ca.read_bytes()


@pytest.fixture
def image(tmp_path, capsys):
    (firmware := tmp_path / "firmware").write_bytes(rp2_firmware(*PICOS["Pico 2"]))
    options = "--firmware", firmware, "-o", tmp_path / "image.uf2"
    return lambda app: perdure(capsys, "image", app, *options)


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda pem: KEY, "is a 'PRIVATE KEY', not a certificate"),
        (lambda pem: pem[:300], "is cut off or damaged in certificate 1"),
        (lambda pem: b"", "is empty"),
        (lambda pem: b"\x30\x81\x80" + bytes(128), "is not a certificate"),
    ],
)
def test_image_and_run_say_what_is_wrong(spoil, cause, pem, image, tmp_path, capsys):
    app = write_app(tmp_path / "app", APP | {"ca.pem": spoil(pem)})
    assert_refused(image(app), f'"mqtt.ca_file": ca.pem {cause}')
    assert_refused(perdure(capsys, "run", app), f'"mqtt.ca_file": ca.pem {cause}')


def test_a_missing_file_is_named(image, tmp_path, capsys):
    app = write_app(tmp_path / "app", APP)
    assert_refused(image(app), 'mqtts:// needs "mqtt.ca_file"')
    assert_refused(perdure(capsys, "run", app), "there is no file ca.pem")


def test_a_laptops_whole_bundle_does_not_replace_the_working_app(
    plug_in, pem, tmp_path, capsys
):
    app = write_app(tmp_path / "app", APP | {"ca.pem": pem * 40})
    board = plug_in({"main.py": "old"})
    refused = perdure(capsys, "deploy", app, "--port", board.port, "--no-follow")
    assert_refused(refused, "and a board takes 16,384")
    assert files_on(board) == {"main.py": b"old"}
