"""Which files an app needs on a board, and in what form."""

import ast
import subprocess
from dataclasses import replace

import pytest

from perdure_tools.deploy.app import MAX_FILE_BYTES, MAX_FILES, read_app
from perdure_tools.deploy.bundle import Packing, bundle
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.deploy.layers import layers_used
from perdure_tools.deploy.log import Log
from perdure_tools.errors import CommandError
from perdure_tools.packing.usage import usage_of
from support.deploy_samples import write_app
from support.packing_samples import printed_with

PICO = 6 | 3 << 8 | 4 << 10


def layers(source, *settings):
    absent = frozenset({"cluster", "management", "mqtt", "nats"}.difference(settings))
    usage = replace(usage_of([ast.parse(source)]), absent_settings=absent)
    return layers_used(usage) - {""}


@pytest.mark.parametrize(
    "source, expected",
    [
        ("from perdure import codec, Future", ""),
        ("from perdure import Actor", "actor"),
        ("import perdure as p\ndef f(): p.ActorSystem()", "actor"),
        ("import perdure.persistence", "actor persistence"),
        ("from perdure import persistence", "actor persistence"),
        ("__import__('perdure.flash')", "actor persistence flash device store"),
        ("import perdure\nperdure.boot()", "actor persistence flash device"),
        ("import perdure\ngetattr(perdure, x)", "actor persistence flash device store"),
        ("from perdure import *", "actor persistence flash device store"),
        ("if TYPE_CHECKING:\n import perdure.flash\nimport perdure.actor", "actor"),
    ],
)
def test_only_the_layers_that_an_app_can_load_are_chosen(source, expected):
    assert layers(source) == set(expected.split())


def test_boot_brings_each_network_layer_only_for_its_own_setting():
    app = "import perdure\nperdure.boot()"
    plain = layers(app)
    assert layers(app, "mqtt") - plain == {"mqtt"}
    assert layers(app, "cluster") - plain == {"cluster", "remote"}
    assert layers(app, "nats") - plain == {"nats"}
    assert layers(app, "mqtt", "management") - plain == {"mqtt", "management"}


def test_what_belongs_on_a_laptop_stays_there(tmp_path):
    wanted = ["main.py", "lib/sensor.py", "www/índex.html", "font.bin", "notes.md"]
    unwanted = """
        .git/config README.md test_a.py tests/a.py __pycache__/a.pyc env/pyvenv.cfg
        env/a.py perdure-state/journal.bin Perdure-Journal/000-of-016 lib/perdure/a.py
        app.uf2 photos/a.jpg
    """.split()
    write_app(tmp_path, dict.fromkeys(wanted + unwanted, ""))
    ignore = "\ufeffphotos/\r\n!notes.md\r\n!Perdure-Journal/\r\n"
    write_app(tmp_path, {".perdureignore": ignore, "esp.bin": bytes(2 << 20)})
    assert set(read_app(tmp_path).files) == set(wanted)


def test_modules_are_compiled_for_the_board_and_its_scripts_are_not(tmp_path):
    native = "import micropython\n@micropython.native\ndef f(): pass\n"
    files = {"main.py": "\ufeffimport fast\r\n", "boot.py": "", "fast.py": native}
    app = read_app(write_app(tmp_path, files))
    made = bundle(app, compiler_for(PICO))
    assert set(made) == {"main.py", "boot.py", "fast.mpy"}
    assert made["main.py"] == b"import fast\r\n"
    assert made["fast.mpy"][:3] == bytes([ord("M"), 6, PICO >> 8])


def test_a_change_that_uses_nothing_new_changes_no_file_of_the_library(tmp_path):
    def library(main):
        app = read_app(write_app(tmp_path, {"main.py": main}))
        made = bundle(app, compiler_for(PICO))
        return {name: made[name] for name in made if name.startswith("lib/")}

    before = library("from perdure import Future\nFuture().poll()")
    assert (
        library("from perdure import Future\nx = Future()\nx.litres = x.poll()")
        == before
    )
    assert library("from perdure import Future, failed") != before


def test_a_module_that_came_compiled_gets_what_it_names(micropython32, tmp_path):
    source = b"from perdure import failed\nprint(failed(OSError(5)).exception())"
    files = {
        "main.py": "import given",
        "given.mpy": compiler_for(6).compile("g", source),
    }
    made = bundle(read_app(write_app(tmp_path / "app", files)), compiler_for(6), "")
    assert "EIO" in printed_with(micropython32, tmp_path / "board", made, "import main")


def test_whole_leaves_out_only_the_layers_that_the_app_does_not_use(
    micropython32, tmp_path
):
    app = read_app(
        write_app(tmp_path / "app", {"main.py": "from perdure import Actor"})
    )
    made = bundle(app, compiler_for(6), "", Packing.WHOLE)
    typed = "import perdure; print(perdure.ActorSystem().find('/user/a')); import perdure.mqtt"
    said = printed_with(micropython32, tmp_path / "board", made, typed)
    assert said.startswith("None\n") and said.endswith("no module named 'perdure.mqtt'")
    assert not any("cluster" in name for name in made)


def test_a_board_that_no_compiler_suits_gets_source(tmp_path):
    assert compiler_for(0) is None and compiler_for(99) is None
    app = read_app(write_app(tmp_path, {"main.py": "import perdure", "a.py": ""}))
    assert {"a.py", "lib/perdure/future.py"} < set(bundle(app, None))


@pytest.mark.parametrize(
    "files, error",
    [
        ({"a.py": "\n\nx = = 1"}, "a.py, line 3: invalid syntax"),
        ({"a.py": "\nmatch x:\n case 1: pass"}, "a.py, line 2: SyntaxError"),
        ({"a.py": b"\xff\xfe\0"}, "a.py"),
        ({"a\x1b.txt": ""}, "cannot take the name"),
        ({"big": bytes(MAX_FILE_BYTES + 1)}, "is over 1 MiB"),
        (dict.fromkeys(map(str, range(MAX_FILES)), ""), "has over 500 files"),
        ({".perdureignore": "*.py"}, "leaves out main.py"),
        ({"perdure.secrets.json": "{}"}, "but no perdure.json"),
        ({"machine.py": ""}, "machine.py would take the place of the module machine"),
        ({"lib/hashlib.mpy": ""}, "lib/hashlib.mpy would take the place"),
        ({"json/a.txt": ""}, "json would take the place"),
        ({"web.py": "", "web/index.html": ""}, "the folder web/ would hide web.py"),
        ({"lib/web.py": "", "web/a.css": ""}, "web/ would hide lib/web.py"),
        ({"main.py": "import a_test", "a_test.py": ""}, "main.py imports a_test.py"),
        ({"a.py": "def f():\n from tests import b", "tests/b.py": ""}, "tests/b.py"),
        ({"p/a.py": "from . import test_b", "p/test_b.py": ""}, "imports p/test_b.py"),
        ({"perdure.py": ""}, "perdure.py would take the place"),
    ],
)
def test_an_app_that_cannot_go_on_a_board_is_told_why(files, error, tmp_path):
    with pytest.raises(CommandError, match=error):
        bundle(read_app(write_app(tmp_path, {"main.py": ""} | files)), compiler_for(6))


@pytest.mark.parametrize(
    "files",
    [
        {"lib/os/__init__.py": "from uos import *", "lib/os/path.py": ""},
        {"main.py": "import a_test", "a_test.py": "", ".perdureignore": "!a_test.py"},
        {"main.py": "try: import a_test\nexcept ImportError: pass", "a_test.py": ""},
        {"main/index.html": "", "web.py": "", "website/a": ""},
        {"drivers/time.py": "", "time.txt": "", "json": ""},
        {"main.py": "import machine", "machine.py": "", ".perdureignore": "machine.py"},
    ],
)
def test_names_and_imports_that_work_on_a_board_are_accepted(files, tmp_path):
    assert "main.py" in read_app(write_app(tmp_path, {"main.py": ""} | files)).files


def test_secrets_that_git_would_take_are_warned_of(tmp_path):
    settings = '{"wifi": {"ssid": "farm", "password": "hunter22"}}'
    files = {"main.py": "", "perdure.json": settings, "perdure.secrets.json": "{}"}
    subprocess.run(["git", "init", "--quiet", write_app(tmp_path, files)], check=True)
    exposed, not_ignored = read_app(tmp_path).warnings()
    assert '"wifi.password"' in exposed and "hunter22" not in exposed
    assert "git does not ignore perdure.secrets.json" in not_ignored
    write_app(tmp_path, {".gitignore": "perdure.secrets.json"})
    assert read_app(tmp_path).warnings() == [exposed]


def test_the_log_hides_secrets_and_escape_sequences(capsys):
    log = Log()
    log.hide(["hunter22", "gehéim\\"])
    for piece in (
        b"key hun",
        b"ter22\r\n\x1b[2J",
        "{'k': 'geh\\xe9im\\\\'}\n".encode(),
    ):
        log.add(piece)
    assert capsys.readouterr().out == "key ***\n\\x1b[2J{'k': '***'}\n"
