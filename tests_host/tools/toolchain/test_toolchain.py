"""Which MicroPython is chosen, and what happens when there is none.

Shell scripts stand in for the builds and the downloads. `make toolchain` in a clean
clone, as CI runs it, does the real ones.
"""

import os
import sys

import pytest

from perdure_tools.cli import main
from perdure_tools.commands import setup
from perdure_tools.errors import CommandError
from perdure_tools.toolchain import conda_forge, debian, interpreters
from perdure_tools.toolchain.interpreters import CPYTHON, board_interpreter, find_builds

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs shell scripts")


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "on path"))
    monkeypatch.delenv("MICROPYTHON", raising=False)
    monkeypatch.delenv("PERDURE_STRICT", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))


@pytest.fixture
def sources(monkeypatch):
    """Returns `offer(conda, apt)`, which sets the word sizes that each source has and
    returns a list that records the downloads."""

    def offer(conda=(), apt=()):
        asked = []

        def source(name, sizes):
            def install(bits, folder):
                asked.append((name, bits))
                assert not folder.exists()
                (folder / "half a download").mkdir(parents=True)
                if bits not in sizes:
                    raise CommandError("unreachable")
                build(folder / "bin", bits)

            monkeypatch.setitem(setup._SOURCES, name, install)

        source("conda-forge", conda)
        source("Debian", apt)
        return asked

    return offer


def build(folder, bits, minor=25):
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "micropython"
    program.write_text(f"#!/bin/sh\necho micropython 1 {minor} {bits == 64}\n")
    program.chmod(0o755)
    return program


def fetched(bits):
    return interpreters.install_folder(bits) / "bin"


def test_a_tool_is_found_by_its_variable_then_on_the_path_then_among_downloads(
    tmp_path, monkeypatch
):
    ours = build(fetched(64), 64)
    assert find_builds()[64].path == ours
    on_path = build(tmp_path / "on path", 64)
    assert find_builds()[64].path == on_path
    named = build(tmp_path / "my build; ls", 64)
    monkeypatch.setenv("MICROPYTHON", str(named))
    assert find_builds()[64].path == named


def test_the_variable_can_name_both_builds(tmp_path, monkeypatch, sources):
    named = {bits: build(tmp_path / str(bits), bits) for bits in (64, 32)}
    monkeypatch.setenv("MICROPYTHON", os.pathsep.join(map(str, named.values())))
    asked = sources()
    assert main(["setup"]) == 0
    assert asked == []
    assert {bits: found.path for bits, found in find_builds().items()} == named


def test_the_board_takes_32_bits_unless_the_user_names_a_build(tmp_path, monkeypatch):
    wide = build(tmp_path / "on path", 64)
    assert board_interpreter().bits == 64
    build(fetched(32), 32)
    assert board_interpreter().bits == 32
    monkeypatch.setenv("MICROPYTHON", str(wide))
    assert board_interpreter().path == wide


def test_an_old_build_on_the_path_is_passed_over(tmp_path):
    build(tmp_path / "on path", 64, minor=19)
    assert find_builds() == {}


def test_a_wrong_variable_is_an_error_and_no_fallback(tmp_path, monkeypatch, capsys):
    build(fetched(64), 64)
    for program, reason in [
        (tmp_path / "absent", "there is no program"),
        (build(tmp_path / "old", 64, minor=24), "MicroPython 1.25 or later"),
        (sys.executable, "is not the unix port"),
    ]:
        monkeypatch.setenv("MICROPYTHON", str(program))
        assert main(["setup"]) == 1
        error = capsys.readouterr().err
        assert error.startswith("perdure: $MICROPYTHON: ") and reason in error


def test_debian_gives_what_conda_forge_lacks_and_nothing_comes_twice(sources):
    asked = sources(conda=[64], apt=[32, 64])
    assert main(["setup"]) == main(["setup"]) == 0
    assert asked == [("conda-forge", 64), ("conda-forge", 32), ("Debian", 32)]
    assert set(find_builds()) == {32, 64}


def test_one_build_is_enough_outside_strict_mode(sources, monkeypatch, capsys):
    sources(conda=[64])
    assert main(["setup"]) == 0
    printed = capsys.readouterr().out
    assert "No 32-bit MicroPython" in printed and "CPython" not in printed
    monkeypatch.setenv("PERDURE_STRICT", "1")
    assert main(["setup"]) == 1
    assert "Strict mode needs it" in capsys.readouterr().err


def test_with_no_build_to_be_had_it_says_why_and_uses_cpython(sources, capsys):
    sources()
    assert main(["setup"]) == 0
    printed = capsys.readouterr().out
    assert "(conda-forge: unreachable; Debian: unreachable)" in printed
    assert "falls back to CPython" in printed
    assert board_interpreter() is CPYTHON
    assert not interpreters.install_folder(64).exists()


def test_none_uses_cpython_and_downloads_nothing(sources, monkeypatch, capsys):
    build(fetched(32), 32)
    monkeypatch.setenv("MICROPYTHON", "none")
    asked = sources(conda=[64])
    assert main(["setup"]) == 0
    assert "falls back to CPython" in capsys.readouterr().out
    assert (asked, board_interpreter()) == ([], CPYTHON)


def test_strict_mode_refuses_a_board_on_cpython(monkeypatch):
    monkeypatch.setenv("PERDURE_STRICT", "1")
    with pytest.raises(CommandError, match="strict mode forbids using CPython"):
        board_interpreter()


def test_the_real_sources_say_what_they_lack(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(CommandError, match="pip install py-rattler"):
        conda_forge.install(CPYTHON.bits, tmp_path)
    with pytest.raises(CommandError, match="with apt and Debian's keyring"):
        debian.install(32, tmp_path)
