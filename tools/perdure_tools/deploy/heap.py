"""Estimates the heap that an app needs for its whole life, and what a board has.

The figures are fitted to `make bench-heap`, and a test holds them to it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from perdure.device.settings import Settings
from perdure.flash.regions.region import DEFAULT_BLOCKS
from perdure_tools.deploy.app import App
from perdure_tools.deploy.bundle import SCRIPTS
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.inventory import LIBRARY_FOLDERS
from perdure_tools.errors import CommandError
from perdure_tools.link.board_link import BoardLink
from perdure_tools.terminal import complain

# For each form of the library: a file that only it has, the bytes of heap for each byte
# of its files, and whether that is rough, since an app loads only some of them.
_FORMS = (
    (r".*\.py", 0.27, True),
    (r".*/_lazy\.mpy", 0.8, True),
    (r".*/_[a-z]+\d+\.mpy", 0.9, True),
    (r".*", 1.1, False),
)
# `boot()` gives the heap of these back.
_START_UP_PART = re.compile(r".*/_([a-z]*\d+s|start_up|parts)\.mpy")
_HEAP_PER_BYTE_OF_APP = {".mpy": 1.6, ".py": 0.5}
# Actors, buffers, the journal's index, and the gaps between them.
_BASE_KIB = 38
_BASE_WITHOUT_PERSISTENCE_KIB = 20
# With only the store they take the first, and grow as the library does beyond the second.
_LEAST_BASE_KIB, _STORE_LIBRARY_KIB = 14, 55
_BYTES_PER_JOURNAL_BLOCK = 32
# What each holds. NATS and a cluster come with about as much code that an app never
# loads as they hold, so their code stands for that.
_MQTT_KIB, _TLS_KIB, _WIFI_KIB = 11, 36, 8
# The log that it keeps. What a session needs is left out, as safe mode always has that.
_MANAGEMENT_KIB = 2
# The bridge, the diagnostics and a few entities.
_HOME_ASSISTANT_KIB = 10
# In a library that is packed for an app, a package that the app does not import is a file
# that only raises ImportError.
_MOST_STUB_BYTES = 100
# asyncio's tasks, three clients, and the gaps that their requests and pages need. It is
# fitted to the template irrigation-page.
_WEB_SERVER_KIB = 30
# The code of the flash log, which a journal on JetStream leaves unloaded.
_FLASH_LOG_KIB = 32
# The error of an estimate, as a share of it.
_ERROR, _ROUGH_ERROR = 0.06, 0.15

WAY_PAST = ", or try it as it is with --ignore-heap"

# What these tools' own code holds while they ask.
_TOOLS_BYTES = 4096
# An ESP32's heap grows by taking the largest free block of the ESP-IDF's, of which
# mem_free() counts only the first. The radio's driver takes its share when it is named.
_MEASURE = """
def heap_bytes(uses_radio):
    if sys.platform != 'esp32':
        return free_heap() // (2 if sys.maxsize >> 32 else 1)
    import esp32
    if uses_radio:
        try:
            __import__('network').WLAN(0)
        except (ImportError, AttributeError, OSError, RuntimeError):
            pass
    free = free_heap()
    blocks = sorted(region[2] for region in esp32.idf_heap_info(esp32.HEAP_DATA))
    return free + sum(size for size in blocks[:-1] if size >= 8192)
"""
# An ESP32's packets and sockets come out of the same memory, later.
_ESP32_NETWORK_BYTES = 16 * 1024


@dataclass(frozen=True)
class Need:
    """In KiB."""

    library: int
    app: int
    data: int
    tls: int
    is_rough: bool
    # The app's modules that nothing imports, which count all the same.
    unimported: tuple[str, ...] = ()

    @property
    def kib(self) -> int:
        return self.library + self.app + self.data + self.tls

    @property
    def least_kib(self) -> int:
        """With less, the app is expected to fail."""
        return round(self.kib * (1 - _ROUGH_ERROR * self.is_rough))

    @property
    def safe_kib(self) -> int:
        return round(self.kib * (1 + (_ROUGH_ERROR if self.is_rough else _ERROR)))

    def __str__(self) -> str:
        shares = {"the library": self.library, "its own code": self.app}
        shares |= {"data": self.data, "TLS": self.tls}
        listed = ", ".join(f"{name} {kib}" for name, kib in shares.items() if kib)
        return f"about {self.kib} KiB of heap ({listed})"


def code_sizes(files: Mapping[str, bytes], compiler: Compiler | None) -> dict[str, int]:
    """The size of each file. A script that stays source counts as its bytecode."""
    sizes = {name: len(data) for name, data in files.items()}
    for name in SCRIPTS if compiler else ():
        if compiler and sizes.pop(name, 0):
            sizes[name[:-2] + "mpy"] = len(compiler.compile(name, files[name]))
    return sizes


def need_of(app: App, sizes: Mapping[str, int]) -> Need | None:
    need = estimate(sizes, app.settings)
    return need and replace(need, unimported=_unimported(app.files))


def _unimported(files: Mapping[str, bytes]) -> tuple[str, ...]:
    """Of those at the app's top level."""
    sources = {name: data for name, data in files.items() if name.endswith(".py")}
    lines = b"\n".join(sources.values()).splitlines()
    imported = re.findall(rb"\w+", b" ".join(x for x in lines if b"import" in x))
    return tuple(
        name
        for name in sorted(sources)
        if name not in SCRIPTS
        and "/" not in name
        and name[:-3].encode() not in imported
    )


def estimate(sizes: Mapping[str, int], settings: Settings) -> Need | None:
    """From the sizes of a board's files. None unless the library is among them."""
    code = {name: n for name, n in sizes.items() if name.endswith((".py", ".mpy"))}
    library = {name: n for name, n in code.items() if name.startswith(LIBRARY_FOLDERS)}
    if not library:
        return None
    factor, is_rough = next(
        (factor, is_rough)
        for pattern, factor, is_rough in _FORMS
        if any(re.fullmatch(pattern, name) for name in library)
    )
    staying = sum(n for name, n in library.items() if not _START_UP_PART.match(name))
    own = sum(
        size * _HEAP_PER_BYTE_OF_APP[name[name.rindex(".") :]]
        for name, size in code.items()
        if name not in library
    )
    library_kib = round(staying * factor / 1024)
    data_kib = min(
        _BASE_KIB, _LEAST_BASE_KIB + max(library_kib - _STORE_LIBRARY_KIB, 0)
    )
    if _is_left_out("persistence", library) and not (
        settings.cluster or settings.jetstream
    ):
        data_kib = min(data_kib, _BASE_WITHOUT_PERSISTENCE_KIB)
    if any("homeassistant" in name for name in library):
        data_kib += _HOME_ASSISTANT_KIB * (not _is_left_out("homeassistant", library))
    if settings.jetstream:
        library_kib -= _FLASH_LOG_KIB
    else:
        blocks = settings.journal_kib // 4 if settings.journal_kib else DEFAULT_BLOCKS
        data_kib += round(blocks * _BYTES_PER_JOURNAL_BLOCK / 1024)
    data_kib += _MQTT_KIB * bool(settings.mqtt) + _WIFI_KIB * bool(settings.wifi)
    data_kib += _MANAGEMENT_KIB * bool(settings.management)
    data_kib += _WEB_SERVER_KIB * any("microdot" in name for name in code)
    urls = [settings.mqtt.broker] if settings.mqtt else []
    urls += settings.nats.servers[:1] if settings.nats else []
    tls_kib = _TLS_KIB * sum(url.startswith(("mqtts", "tls")) for url in urls)
    return Need(library_kib, round(own / 1024), data_kib, tls_kib, is_rough)


def _is_left_out(package: str, library: Mapping[str, int]) -> bool:
    stub = f"perdure/{package}.mpy"
    return any(n.endswith(stub) and library[n] <= _MOST_STUB_BYTES for n in library)


def free_heap_kib(link: BoardLink, uses_radio: bool) -> int | None:
    """What an app can have on this board. None where CPython stands in for one."""
    if not link.facts.mpy:
        return None
    link.run(_MEASURE)
    free = int(link.ask(f"heap_bytes({uses_radio})")) + _TOOLS_BYTES
    if uses_radio and link.facts.platform == "esp32":
        free -= _ESP32_NETWORK_BYTES
    return free // 1024


def check_fit(
    need: Need, free_kib: int, board: str, refuse: bool, way_past: str = ""
) -> None:
    """Warns if the heap is tight. If it is too small, raises when told to `refuse`."""
    if free_kib >= need.safe_kib:
        return
    facts = f"it needs {need}, and {board} has {free_kib}"
    advice = "Freeze the library with `perdure firmware`"
    if need.unimported:
        advice = (
            f"Nothing imports {', '.join(need.unimported[:3])}, so delete that, or else "
            "freeze the library with `perdure firmware`"
        )
    if need.is_rough:
        advice += ", or deploy it packed for the app"
    if free_kib >= need.least_kib:
        complain(f"warning: the app may run out of memory: {facts}. {advice}.")
    elif refuse:
        raise CommandError(f"the app will not fit: {facts}. {advice}{way_past}.")
    else:
        complain(f"warning: the app will not fit: {facts}. {advice}.")
