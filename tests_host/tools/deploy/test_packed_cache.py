"""Whatever happens to the cache, a board gets the whole library."""

from types import SimpleNamespace

from perdure_tools.deploy import packed
from perdure_tools.deploy.compiler import compiler_for

FILES = {"perdure/one.txt": b"1", "perdure/two.txt": b"2"}


def test_damage_to_any_byte_of_a_kept_result_changes_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(packed.platformdirs, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(packed.packing, "pack", lambda _: SimpleNamespace(files=FILES))
    monkeypatch.setattr(packed, "_digest", lambda *_: "result")
    compiler = compiler_for(6)
    packed.packed_library({}, compiler)
    (kept,) = tmp_path.iterdir()
    sound = kept.read_bytes()
    for at, byte in enumerate(sound):
        kept.write_bytes(sound[:at] + bytes([byte ^ 0x81]) + sound[at + 1 :])
        assert packed.packed_library({}, compiler) == FILES
