"""Small libraries give the same answers packed as they do from source."""

import re
import subprocess
import textwrap
from dataclasses import replace

import pytest

from perdure_tools import packing
from perdure_tools.deploy import packed
from perdure_tools.deploy.bundle import compiled
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.errors import CommandError

# The head of the root package, so that whatever it imports is joined.
HEAD = "perdure/actor/system.py"


def library(**modules):
    sources = {"perdure/__init__.py": b"", "perdure/actor/__init__.py": b""}
    for name, text in modules.items():
        path = HEAD if name == "head" else f"perdure/{name}.py"
        sources[path] = textwrap.dedent(text).encode()
    return sources


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setattr(packed.platformdirs, "user_cache_path", lambda _: folder)
    return folder


@pytest.fixture
def run(micropython32, tmp_path_factory):
    def run(files, code):
        folder = tmp_path_factory.mktemp("library")
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        command = [micropython32.path, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return run


@pytest.fixture
def both_ways(run):
    def both_ways(sources, code):
        plain = run(compiled(sources, compiler_for(6)), code)
        assert run(packed.packed_library(sources, compiler_for(6)), code) == plain
        return plain

    return both_ways


def test_joined_modules_keep_their_own_globals_and_the_builtins(both_ways):
    sources = library(
        head="""
            from perdure import one, two
            from perdure.two import name as other
            def name(): return "head"
            def answer(): return name(), one.name(), other(), one.max(), two.most()
        """,
        one="def name(): return 'one'\ndef max(): return 'mine'",
        two="def name(): return 'two'\ndef most(): return max(1, 2)",
    )
    code = "from perdure.actor.system import answer; print(*answer())"
    assert both_ways(sources, code) == "head one two mine 2"


def test_a_constant_is_inlined_only_where_it_is_meant_and_never_changes(both_ways):
    sources = library(
        head="""
            from perdure.limits import FIXED, DOUBLE
            COUNT = 0
            class Holder:
                FIXED = FIXED + 1
                LATER = FIXED
                def read(self): return FIXED, [FIXED for FIXED in (9,)]
            def bump(DOUBLE=DOUBLE):
                global COUNT
                COUNT += DOUBLE
                return COUNT
        """,
        limits="FIXED = -2\nDOUBLE = FIXED ** 2",
    )
    code = """
        from perdure.actor.system import Holder, bump
        from perdure.limits import DOUBLE
        print(Holder.LATER, Holder().read(), bump(), bump(1), DOUBLE)
    """
    assert both_ways(sources, code) == "-1 (-2, [9]) 4 5 4"


def test_private_names_that_can_meet_stay_apart(both_ways):
    sources = library(
        __init__="_EXPORTS = ('actor.system Journal SnapshotStore mark ',)",
        head="""
            class Base:
                _base = 1
            class Journal(Base):
                _left = 2
                def left(self): return self._base, self._left
            class SnapshotStore:
                _right = 3
                def right(self): return self._right, getattr(self, "_spelt")
                _spelt = 4
            def mark(anything):
                anything._mark = 5
                return anything._mark
        """,
    )
    code = """
        from perdure.actor.system import Journal, SnapshotStore, mark
        class Both(Journal, SnapshotStore):
            pass
        both = Both()
        print(mark(both), both.left(), both.right())
    """
    assert both_ways(sources, code) == "5 (1, 2) (3, 4)"
    renamed = packing.pack(sources).renamed
    assert {"_base", "_left", "_right", "_mark"} <= set(renamed) - {"_spelt"}


def test_a_swap_still_allocates_nothing_and_an_assertion_still_fails(both_ways):
    sources = library(
        head="def swap(a, b):\n a, b = b, a\n assert a > b, 'order'\n return a"
    )
    code = """
        import micropython
        from perdure.actor.system import swap
        larger = None
        micropython.heap_lock()
        larger = swap(1, 2)
        micropython.heap_unlock()
        try:
            swap(2, 1)
        except AssertionError as error:
            print(larger, error)
    """
    assert both_ways(sources, code) == "2 order"


ERRORS = library(head="""
        def fail(what):
            if what is None:
                raise ValueError("100% of it is “gone”")
            raise ValueError("there is no %r in here" % what)
    """)
FAIL = """
    from perdure.actor.system import fail
    for what in None, "a", ((1, 2),), None:
        try:
            fail(what)
        except ValueError as error:
            print(error)
"""


def test_errors_read_the_same(both_ways):
    assert both_ways(ERRORS, FAIL).splitlines() == [
        "100% of it is “gone”",
        "there is no 'a' in here",
        "there is no (1, 2) in here",
        "100% of it is “gone”",
    ]


@pytest.mark.parametrize(
    "damage", [None, lambda text: text[:-3], lambda text: text.replace(b"\n", b"\r\n")]
)
def test_without_its_wording_an_error_keeps_its_class_and_says_where_to_look(
    run, damage
):
    files = packed.packed_library(ERRORS, compiler_for(6))
    messages = files.pop("perdure/messages.txt")
    if damage:
        files["perdure/messages.txt"] = damage(messages)
    said = run(files, FAIL).splitlines()[1]
    offset = int(re.fullmatch(r"byte (\d+) of perdure/messages.txt \('a',\)", said)[1])
    assert messages[offset:] == b"there is no %r in here\n"


def test_an_import_that_needs_the_missing_wording_names_the_file(run):
    sources = library(one="class Thing: pass")
    sources["perdure/__init__.py"] = (
        b"_EXPORTS = ('one Thing ',)\ndef __getattr__(name): return _EXPORTS"
    )
    files = packed.packed_library(sources, compiler_for(6))
    assert run(files, "import perdure; print(perdure.Thing)") == "['one Thing ']"
    del files["perdure/messages.txt"]
    said = run(files, "import perdure; perdure.Thing")
    assert said.endswith("ImportError: perdure/messages.txt is missing or altered")


def test_a_local_that_would_hide_a_joined_global_is_refused():
    sources = library(
        head="from perdure import one\ndef make(Thing): return one.Thing(Thing)",
        one="class Thing: pass",
    )
    with pytest.raises(CommandError, match="a local Thing hides that of perdure/one"):
        packing.pack(sources)


def test_a_result_is_reused_until_its_inputs_change_or_it_is_damaged(
    cache, monkeypatch
):
    packings, pack, compiler = [], packing.pack, compiler_for(6)
    monkeypatch.setattr(packing, "pack", lambda s: packings.append(s) or pack(s))
    first = packed.packed_library(ERRORS, compiler)
    assert packed.packed_library(ERRORS, compiler) == first and len(packings) == 1
    (kept,) = cache.iterdir()
    kept.write_bytes(kept.read_bytes().replace(b"in here", b"in HERE"))
    assert packed.packed_library(ERRORS, compiler) == first and len(packings) == 2
    packed.packed_library(ERRORS | {HEAD: b"x = 1"}, compiler)
    packed.packed_library(ERRORS, replace(compiler, release="another"))
    assert len(packings) == 4


def test_it_packs_where_no_cache_can_be_written(cache):
    cache.write_text("a file is in the way")
    assert "perdure/__init__.mpy" in packed.packed_library(ERRORS, compiler_for(6))
