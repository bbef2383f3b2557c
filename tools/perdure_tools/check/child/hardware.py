"""Stand-ins for a board's modules, which take any call and give plausible readings."""

import builtins
import gc
import importlib
import os
import sys
import time
import traceback
import types
from binascii import crc32
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from perdure import Actor, codec
from perdure_tools.check.child.clock import Clock
from perdure_tools.check.child.network import NoNetwork
from perdure_tools.check.child.protocol import Job

# What the firmware for an RP2 or an ESP32 has, and CPython lacks.
_BOARD_MODULES = """
aioble aioespnow apa106 bluetooth btree cryptolib deflate dht ds18x20 esp esp32 espnow
framebuf lwip machine micropython mip neopixel network ntptime onewire requests rp2 tls
uctypes umqtt vfs webrepl websocket
""".split()
# Those that MicroPython also has with a u in front.
_ALIASED = """
array asyncio binascii bluetooth collections cryptolib errno hashlib heapq io json
machine os platform random re requests select socket ssl struct sys time
""".split()
_CONSTANTS = {"PWRON_RESET": 1, "STAT_GOT_IP": 3}
# By a function's name, whatever it belongs to. `install` adds those that need the job.
_ANSWERS: dict[str, Callable[..., Any]] = {
    "any": lambda *_: 0,
    "const": lambda value: value,
    "datetime": lambda *_: (*time.gmtime()[:3], 0, *time.gmtime()[3:6], 0),
    "humidity": lambda *_: 50,
    "ifconfig": lambda *_: ("192.0.2.2", "255.255.255.0", "192.0.2.1", "192.0.2.1"),
    "isconnected": lambda: True,
    "memory": lambda *_: b"",
    "native": lambda function: function,
    "read": lambda count=None, *_: 2048 if count is None else bytes(count),
    "read_temp": lambda *_: 20.0,
    "read_u16": lambda: 32_768,
    "read_uv": lambda: 1_650_000,
    "readfrom": lambda address, count, *_: bytes(count),
    "readfrom_mem": lambda address, register, count, **_: bytes(count),
    "readline": lambda: None,
    "reset_cause": lambda: _CONSTANTS["PWRON_RESET"],
    "scan": lambda: list(range(8, 120)),
    "schedule": lambda function, argument: function(argument),
    "status": lambda *_: _CONSTANTS["STAT_GOT_IP"],
    "temperature": lambda *_: 20,
    "value": lambda *_: 1,
    "viper": lambda function: function,
}
_clock: Clock


def _member(name: str) -> Any:
    """What a stand-in has under `name`: a constant, a class or a function."""
    if name.startswith("__"):
        raise AttributeError(name)
    answer = _ANSWERS.get(name)
    if answer is None:
        return StandIn(_CONSTANTS.get(name, 4 + crc32(name.encode()) % 250))

    def call(*arguments: Any, **options: Any) -> Any:
        _clock.poll()
        return answer(*arguments, **options)

    return call


class _Permissive:
    def __getattr__(self, name: str) -> Any:
        return _member(name)

    def __call__(self, *arguments: Any, **options: Any) -> "StandIn":
        _clock.poll()
        return StandIn(1)

    def __getitem__(self, key: object) -> "StandIn":
        return self()

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class StandIn(_Permissive, int):
    """Something of which nothing is known, so it serves as a number and as an object."""


class _DeviceClass(type):
    def __getattr__(cls, name: str) -> Any:
        return _member(name)


class _Device(_Permissive, metaclass=_DeviceClass):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._stand_in_id = arguments[0] if arguments else ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._stand_in_id})"  # `count_pulses` reads it.


class _Module(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        # Constants have an underscore, as in STA_IF, and classes such as ADC have none.
        if name[0].isupper() and "_" not in name and name not in ("SLEEP", "DEEPSLEEP"):
            setattr(self, name, _DeviceClass(name, (_Device,), {}))
            return getattr(self, name)
        return _member(name)


class _Finder:
    """The last to be asked, so the app's own files and CPython's modules come first."""

    def __init__(self, names: list[str]) -> None:
        self._names = {*_BOARD_MODULES, *names}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if _is_alias(name) or name.partition(".")[0] in self._names:
            loader: Any = self
            return ModuleSpec(name, loader, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> types.ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        if _is_alias(module.__name__):
            sys.modules[module.__name__] = importlib.import_module(module.__name__[1:])


def _is_alias(name: str) -> bool:
    return name[0] == "u" and name[1:] in _ALIASED


def install(job: Job, clock: Clock, on_reset: Callable[[], object]) -> None:
    global _clock
    _clock = clock
    finder: Any = _Finder(job.board_modules)
    sys.meta_path.append(finder)
    # On the module, since a driver's own `reset` must not end the run.
    vars(importlib.import_module("machine")).update(
        unique_id=lambda: bytes.fromhex(job.chip_id),
        lightsleep=lambda ms=None: clock.wait(ms),
        idle=lambda: clock.wait(1),
        deepsleep=lambda *_: on_reset(),
        reset=on_reset,
        soft_reset=on_reset,
    )
    vars(builtins)["const"] = _ANSWERS["const"]
    vars(gc).update(
        mem_free=lambda: 20 << 20,
        mem_alloc=lambda: 1 << 20,
        threshold=lambda *_: -1,
        collect=lambda *_: None,  # An app may call it in each turn of its loop.
    )
    vars(sys)["print_exception"] = lambda *_: None
    for (
        name
    ) in "dupterm ilistdir mount statvfs sync umount uname VfsFat VfsLfs2".split():
        if name == "sync" or not hasattr(os, name):
            setattr(os, name, _member(name))
    _store_stand_ins_as_numbers()


def _store_stand_ins_as_numbers() -> None:
    encode = codec.encode

    def plain(value: Any) -> Any:
        if type(value) is dict:
            return {key: plain(each) for key, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        return int(value) if type(value) is StandIn else value

    def encode_any(value: object, *rest: Any) -> bytes:
        try:
            return encode(value, *rest)
        except codec.CodecError as error:
            if StandIn.__name__ not in str(error):
                raise
        return encode(plain(value), *rest)

    vars(codec)["encode"] = encode_any


def is_stand_in(value: object) -> bool:
    return isinstance(value, _Permissive)


def is_due_to_a_stand_in(error: BaseException) -> bool:
    """Whether a stand-in raised it, is named in it, or is held by the driver that did."""
    if isinstance(error, NoNetwork) or StandIn.__name__ in str(error):
        return True
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner = frame.f_locals.get("self")
        if frame.f_code.co_filename == __file__ and frame.f_code.co_name == "call":
            return True
        # An actor may hold a pin, and a class of the app's may hold the store too.
        parts = list(getattr(owner, "__dict__", {}).values())
        uses_perdure = any(type(x).__module__.startswith("perdure.") for x in parts)
        if not isinstance(owner, Actor) and not uses_perdure:
            if any(isinstance(each, _Device) for each in (owner, *parts)):
                return True
    return False
