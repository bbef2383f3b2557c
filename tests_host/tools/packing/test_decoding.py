"""What a packed library prints of a crash, bare and decoded, on real MicroPython."""

import json
import re
import shutil
import zlib

import pytest

from perdure_tools.deploy.bundle import compiled
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.deploy.maps import decoder_for
from perdure_tools.packing.source_map import FILE, read_map
from support.journal_samples import perdure
from support.packing_samples import library, packed_for

FAR = "\n" * 2500
CRASHING = library(
    head=f"""
        from perdure.inner import Holder
        def tell(what):
            kept = what
            if kept is None:
                return Holder().look()
            {"kept = [kept, kept][0]; " * 9}
            {FAR}
            return [Holder().fail(each) for each in [what]]
    """,
    inner="""
        class Holder:
            missing_one = None
            def look(self):
                return self.missing_one.missing_one
            def fail(self, what):
                if what == "heap":
                    raise MemoryError("the heap is too small for %r" % what)
                if what == "plain":
                    raise ValueError("100% of it is “gone”")
                raise ValueError("there is no %r in %s here" % (what, "all of"))
    """,
)


def crash(argument):
    return f"from perdure.head import tell\ntell({argument!r})"


def decoded(text):
    return decoder_for().decode(text)


@pytest.fixture
def files():
    return packed_for(CRASHING, crash(None))


@pytest.mark.parametrize("argument", [None, "plain", "heap", "a", ((1, 2),)])
def test_a_decoded_traceback_is_that_of_the_source_with_the_names_of_classes(
    run, files, argument
):
    plain = run(compiled(CRASHING, compiler_for(6)), crash(argument))
    assert plain.count('File "perdure/') >= 2
    expected = re.sub(r"in (look|fail)$", r"in Holder.\1", plain, flags=re.M)
    assert decoded(run(files, crash(argument))) == expected.replace(
        "<listcomp>", "tell"
    )


def test_a_bare_console_shows_the_file_the_line_and_the_text_of_a_full_heap(run, files):
    del files["perdure/messages.txt"]
    *_, frame, error = run(files, crash("heap")).splitlines()
    assert re.fullmatch(r'  File "perdure@\w{8}", line 8, in inner.py', frame)
    assert error == "MemoryError: the heap is too small for 'heap'"


@pytest.mark.parametrize(
    "damage", [None, lambda text: text[:20], lambda text: text.replace(b"\n", b"\r\n")]
)
def test_wording_that_the_board_cannot_read_is_put_back_by_the_laptop(
    run, files, damage
):
    messages = files.pop("perdure/messages.txt")
    if damage:
        files["perdure/messages.txt"] = damage(messages)
    said = run(files, crash("a")).splitlines()[-1]
    assert re.fullmatch(
        r"ValueError: \[perdure@\w{8} text \d+ \| 'a' \| 'all of'\]", said
    )
    assert decoded(said) == "ValueError: there is no 'a' in all of here"


def test_a_failure_while_a_part_loads_is_traced_to_its_module(run):
    sources = library(head="import perdure.one", one="\n\nprint(1 // 0)")
    said = run(packed_for(sources, "import perdure.head"), "import perdure.head")
    assert 'File "perdure/one.py", line 3, in <module>\nZeroDivisionError' in decoded(
        said
    )


def test_a_failure_in_the_body_of_a_class_is_not_put_down_to_a_method(run):
    one = "class One:\n def a(self): pass\n def b(self, n=1 // int()): pass"
    app = "from perdure.one import One; One().a(), One().b()"
    said = decoded(run(packed_for(library(one=one), app), app))
    assert '"perdure/one.py", line 3, in <module>\nZeroDivisionError' in said


def test_the_map_of_another_packing_is_never_used(run, files, cache):
    del files["perdure/messages.txt"]
    said = run(files, crash("a"))
    other = packed_for(
        CRASHING | {"perdure/inner.py": b"\n" + CRASHING["perdure/inner.py"]},
        crash(None),
    )
    shutil.rmtree(cache)
    decoder = decoder_for(lambda path, _: other.get(path, b""))
    *_, frame, error = decoder.decode(said).splitlines()
    (packing,) = decoder.missing
    assert (
        frame
        == f'  File "perdure/inner.py", line 11 (function unknown: no map of {packing})'
    )
    assert error.startswith(f"ValueError: (wording unknown: no map of {packing}, text ")


def test_files_of_two_packings_refuse_to_work_together(run, files):
    other = packed_for(
        CRASHING | {"perdure/inner.py": b"class Holder: pass"}, crash(None)
    )
    said = run(files | {"perdure/_0.mpy": other["perdure/_0.mpy"]}, crash(None))
    assert "ImportError: perdure/ mixes two packings" in said


def test_a_crash_of_release_0_3_0_is_said_to_have_no_lines_or_wording():
    old = [
        '  File "perdure.flash", line 1, in _6d',
        '  File "perdure", line 1, in tell',
        "ValueError: byte 12893 of perdure/messages.txt ('a',)",
    ]
    assert decoded("\n".join(old)).splitlines() == [
        '  File "perdure.flash" (line unknown: packed by Perdure 0.3.0 or earlier)',
        '  File "perdure", in tell (line unknown: packed by Perdure 0.3.0 or earlier)',
        "ValueError: (wording unknown: text 12893 of Perdure 0.3.0 or earlier) ('a',)",
    ]


def test_a_map_that_is_damaged_or_of_a_later_format_is_not_read(files):
    fields = json.loads(zlib.decompress(files[FILE]))
    assert read_map(zlib.compress(json.dumps(fields).encode()))
    assert read_map(files[FILE][:-1]) is None and read_map(b"") is None
    for change in {"format": 2}, {"functions": {"a.py": [[1]]}}, {"texts": []}:
        assert read_map(zlib.compress(json.dumps(fields | change).encode())) is None


def test_perdure_decode_reads_a_captured_log_with_the_cache_or_a_given_map(
    run, files, cache, tmp_path, capsys
):
    log, given = tmp_path / "console.log", tmp_path / "source.map"
    log.write_bytes(
        run(files, crash(None)).replace("\n", "\r\n").encode() + b"\r\n\x1b[2J\xff"
    )
    given.write_bytes(files[FILE])
    readable = '"perdure/inner.py", line 5, in Holder.look\n'
    shown = perdure(capsys, "decode", log)
    assert readable in shown.out and "\x1b" not in shown.out and shown.status == 0
    shutil.rmtree(cache)
    shown = perdure(capsys, "decode", log)
    assert "there is no map of perdure@" in shown.err and shown.status == 1
    assert readable in perdure(capsys, "decode", log, "--map", given).out
    assert "has no map that" in perdure(capsys, "decode", log, "--map", log).err
