"""Firmware that has the library frozen in: when it is used, and when it is not."""

import ast
import functools
from dataclasses import replace

import pytest

from perdure import __version__
from perdure_tools.deploy import cache
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.firmware.frozen import (
    FrozenLibrary,
    freeze,
    read_mark,
    sources_digest,
)
from perdure_tools.packing.usage import Usage, usage_of
from support.deploy_samples import files_on, frozen_stand_in, write_app
from support.journal_samples import perdure

THIS = FrozenLibrary(__version__, sources_digest())
WHOLE = replace(
    THIS,
    sources=sources_digest(is_packed=True),
    packing="perdure@00000000",
    usage=Usage(whole=True),
)
CODEC = "from perdure import codec\nprint(codec.encode(1))"
CRASHES = """
import sys
from perdure import codec
try:
    codec.encode(print)
except Exception as error:
    with open("log", "w") as log:
        sys.print_exception(error, log)
    print("logged")
"""


def usage(source, absent=()):
    return replace(usage_of([ast.parse(source)]), absent_settings=frozenset(absent))


@pytest.fixture
def deploy(tmp_path, capsys):
    def deploy(board, main, *options):
        app = write_app(tmp_path / "app", {"main.py": main})
        command = "deploy", app, "--port", board.port, "--no-follow"
        return perdure(capsys, *command, *options)

    return deploy


def test_no_library_is_sent_to_firmware_with_the_same_code(plug_in, deploy, capsys):
    board = plug_in(frozen_stand_in())
    done = deploy(board, "import perdure\nprint('from', perdure.__file__)")
    board.wait_for("from /a.frozen/perdure")
    assert not done.err
    assert not [n for n in files_on(board) if n.startswith(("lib/", "perdure/"))]
    shown = perdure(capsys, "doctor", "--port", board.port).out
    assert f"{__version__}, frozen in the firmware" in shown


def test_other_code_under_the_same_version_is_not_used(plug_in, deploy, capsys):
    board = plug_in(frozen_stand_in(replace(THIS, sources="other").mark()))
    done = deploy(board, CODEC)
    assert f"the firmware has other code than this Perdure {__version__}" in done.err
    board.wait_for(r"^b'\\x01'")
    shown = perdure(capsys, "doctor", "--port", board.port).out
    assert "in place of the firmware's" in shown


@functools.cache
def frozen_for_codec():
    return freeze(compiler_for(6), usage(CRASHES))


def test_a_crash_in_frozen_code_is_readable_on_a_laptop_that_did_not_build_it(
    plug_in, deploy, capsys, tmp_path, monkeypatch
):
    board = plug_in(frozen_stand_in(modules=frozen_for_codec()[1]))
    folders = iter("ab")

    def use_another_laptop():
        folder = tmp_path / next(folders)
        monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda _: folder)

    use_another_laptop()
    assert not deploy(board, CRASHES).err
    board.wait_for("^logged")
    (log := tmp_path / "log").write_bytes(files_on(board)["log"])
    assert ", in encode\nCodecError: cannot store a value of" in log.read_text()
    use_another_laptop()
    shown = perdure(capsys, "decode", log, "--port", board.port)
    assert shown.status == 0
    assert 'File "perdure/codec.py"' in shown.out and "in encode" in shown.out


@pytest.mark.parametrize(
    "library, source, why",
    [
        (FrozenLibrary(), CODEC, "does not say what it was built from"),
        (replace(THIS, release="0.0.1"), CODEC, f"0.0.1, not {__version__}"),
        (replace(WHOLE, sources=THIS.sources), CODEC, "has other code"),
        (THIS, "import perdure.testkit", "lacks testkit"),
        (replace(THIS, without={"mqtt"}), "import perdure.mqtt", "lacks mqtt"),
        (WHOLE, "import perdure.actor.cell", "packed without perdure.actor.cell"),
        (WHOLE, "from perdure.codec import *", "`from perdure.codec import *`"),
        (
            WHOLE,
            "import perdure.codec\nperdure.codec.MAX_DEPTH = 4",
            "a fixed perdure.codec.MAX_DEPTH",
        ),
    ],
)
def test_the_reason_why_a_frozen_library_cannot_serve_is_named(library, source, why):
    assert why in library.why_unfit(usage(source))


def test_a_package_that_only_the_settings_switch_on_is_needed():
    library, boots = replace(WHOLE, without={"mqtt"}), "import perdure\nperdure.boot()"
    assert library.why_unfit(usage(boots, ["cluster", "nats"])) == "lacks mqtt"
    assert library.why_unfit(usage(boots, ["cluster", "nats", "mqtt"])) is None


def test_firmware_for_one_app_serves_only_apps_that_use_no_more():
    source = "import perdure\nperdure.ActorSystem().spawn(perdure.Actor)"
    library = replace(WHOLE, usage=usage(source, ["mqtt"]))

    def why(source, absent=("mqtt",)):
        return library.why_unfit(usage(source, absent))

    assert why("import perdure\nperdure.ActorSystem().my_own_name") is None
    assert why(source + "\nperdure.Kill") == "was packed without perdure.Kill"
    assert why(source + ".ask(1)").endswith("did not use the name ask")
    assert why(source, []).endswith('without the setting "mqtt"')


def test_a_mark_is_read_back_from_among_other_bytes():
    library, _ = frozen_for_codec()
    assert read_mark(b"\0{}" + library.mark() + b"\0}") == library
    assert read_mark(b"MicroPython") is None


@pytest.mark.parametrize(
    "mark",
    [
        b'perdure-frozen 1 {"release": 1}',
        b"perdure-frozen 1 {not JSON}",
        WHOLE.mark().replace(b'"whole"', b'"later"'),
        THIS.mark().replace(b" 1 ", b" 2 "),
    ],
)
def test_a_mark_that_cannot_be_read_is_of_an_unknown_library(mark):
    assert read_mark(mark + b"\0perdure/__init__.py") == FrozenLibrary()
