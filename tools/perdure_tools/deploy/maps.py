"""Finds the map of a packing: in this laptop's cache, or among a board's files."""

from collections.abc import Callable, Mapping

from perdure_tools.deploy import cache
from perdure_tools.link.board_link import BoardFiles
from perdure_tools.packing import source_map
from perdure_tools.packing.decoding import Decoder
from perdure_tools.packing.source_map import SourceMap, read_map

# Given a path from a board's root and a limit in bytes. Empty if there is no such file.
ReadFile = Callable[[str, int], bytes]
MAP_PATHS = source_map.FILE, "lib/" + source_map.FILE


def no_files(path: str, max_bytes: int) -> bytes:
    return b""


def files_of(link: BoardFiles) -> ReadFile:
    def read(path: str, max_bytes: int) -> bytes:
        folder, _, name = (link.facts.root + path).rpartition("/")
        is_file = (link.entries(folder or "/") or {}).get(name) is False
        return link.read_file(link.facts.root + path, max_bytes) if is_file else b""

    return read


def remember_map(files: Mapping[str, bytes]) -> None:
    if found := read_map(files.get(source_map.FILE, b"")):
        cache.keep(f"{found.packing}.map", files[source_map.FILE])


def decoder_for(read_file: ReadFile = no_files) -> Decoder:
    """A map is used only for the packing that it names."""

    def find_map(packing: str) -> SourceMap | None:
        if found := read_map(cache.cached(f"{packing}.map") or b""):
            return found
        for path in MAP_PATHS:
            data = read_file(path, source_map.MAX_BYTES)
            if (found := read_map(data)) and found.packing == packing:
                return found
        return None

    return Decoder(find_map)
