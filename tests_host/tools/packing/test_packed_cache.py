"""Whatever happens to the cache, a board gets the whole library."""

from dataclasses import replace

from perdure_tools import packing
from perdure_tools.deploy import packed
from perdure_tools.deploy.compiler import compiler_for
from support.packing_samples import library, packed_for

FILES = {"perdure/one.txt": b"1", "perdure/two.txt": b"2"}
SOURCES = library(
    head="def fail(): raise ValueError('there is none in here')\nsize = 1"
)
APP = "from perdure.head import fail\n"


def test_damage_to_any_byte_of_a_kept_result_changes_no_file(cache, monkeypatch):
    monkeypatch.setattr(packing, "pack", lambda *_: FILES)
    monkeypatch.setattr(packed, "_digest", lambda *_: "result")
    compiler = compiler_for(6)
    packed.packed_library({}, compiler)
    (kept,) = cache.iterdir()
    sound = kept.read_bytes()
    for at, byte in enumerate(sound):
        kept.write_bytes(sound[:at] + bytes([byte ^ 0x81]) + sound[at + 1 :])
        assert packed.packed_library({}, compiler) == FILES


def test_a_result_is_reused_until_its_inputs_change_or_it_is_damaged(
    cache, monkeypatch
):
    packings, pack = [], packing.pack
    monkeypatch.setattr(packing, "pack", lambda *a: packings.append(a) or pack(*a))
    first = packed_for(SOURCES, APP)
    assert packed_for(SOURCES, APP + "app.litres") == first and len(packings) == 1
    (kept,) = cache.glob("*.zip")
    kept.write_bytes(kept.read_bytes().replace(b"in here", b"in HERE"))
    assert packed_for(SOURCES, APP) == first and len(packings) == 2
    packed_for(SOURCES, APP + "app.size")
    packed_for(SOURCES | {"perdure/head.py": b"fail = 1"}, APP)
    packed.packed_library(SOURCES, compiler_for(6))
    packed.packed_library(SOURCES, replace(compiler_for(6), release="another"))
    assert len(packings) == 6


def test_packing_works_where_no_cache_can_be_written(cache):
    cache.write_text("a file is in the way")
    assert "perdure/__init__.mpy" in packed_for(SOURCES, APP)
