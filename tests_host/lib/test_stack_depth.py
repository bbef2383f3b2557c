"""A Pico's stack holds about 31 frames, and users' code needs its share of them."""

import functools
import gc
import importlib
import pkgutil
import sys
from pathlib import Path

import pytest

import perdure

LIBRARY = str(Path(perdure.__file__).parent)
TEST_KIT = str(Path(LIBRARY, "testkit"))
BEHAVIOUR_TESTS = Path(__file__).parents[2] / "tests_device"
HOOKS = {
    *("receive", "pre_start", "post_stop", "pre_restart", "post_restart"),
    *("receive_command", "receive_recover", "receive_snapshot", "snapshot_state"),
    *("on_recovery_completed", "on_recovery_failure", "on_snapshot_failure"),
    *("on_persist_failure", "on_persist_rejected", "on_stored", "handle"),
}
# Its handlers call each other through the library, as deep as they like.
RECURSIVE = {"test_against_a_model"}
# Too long to run under a tracer. test_retention and test_outbox fill a journal too.
LONG = {"test_full_journal", "test_retention_at_random"}
MODULES = sorted(
    f"{path.parent.name}/{path.stem}"
    for layer in ("actor", "persistence")
    for path in (BEHAVIOUR_TESTS / layer).glob("test_*.py")
    if path.stem not in RECURSIVE | LONG
) + ["remote/test_remote_refs"]
MODULES += [
    "cluster/test_cluster_" + name
    for name in "activations lifecycle locks persistence pub_sub requests".split()
]


@functools.cache
def is_library(file_name):
    return file_name.startswith(LIBRARY) and not file_name.startswith(TEST_KIT)


def in_library(frame):
    return is_library(frame.f_code.co_filename)


class Gauge:
    """A trace function, which sees each call beneath the frame `top`."""

    def __init__(self, top):
        self.top = top
        self.deepest = self.beneath_a_hook = []

    def __call__(self, frame, event, argument):
        if in_library(frame):
            self.deepest = self.longer(self.deepest, frame)
        elif frame.f_code.co_name in HOOKS and in_library(frame.f_back):
            self.beneath_a_hook = self.longer(self.beneath_a_hook, frame)

    def longer(self, record, frame):
        """The names of the library's frames from `frame` up, if they beat the record."""
        codes = []
        while frame is not self.top:
            codes.append(frame.f_code)
            frame = frame.f_back
        if len(codes) <= len(record):
            return record
        names = [code.co_qualname for code in codes if is_library(code.co_filename)]
        return max(record, names, key=len)


@pytest.mark.parametrize("name", MODULES)
def test_the_library_uses_at_most_16_frames_and_8_beneath_a_hook(name, monkeypatch):
    folder, module_name = name.split("/")
    monkeypatch.syspath_prepend(BEHAVIOUR_TESTS / folder)
    module = importlib.import_module(module_name)
    for layer in "actor", "persistence", "flash", "remote", "cluster":
        package = importlib.import_module("perdure." + layer)
        for found in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
            importlib.import_module(found.name)
    gauge = Gauge(sys._getframe())
    # Sweeps of power cuts go down the same paths, hundreds of times.
    names = [
        name for name in dir(module) if name[:5] == "test_" and "power" not in name
    ]
    for test in [getattr(module, name) for name in names]:
        # A collection closes old systems' generators, on top of whatever is running.
        gc.disable()
        sys.settrace(gauge)
        try:
            test()
        finally:
            sys.settrace(None)
            gc.enable()
    assert 0 < len(gauge.deepest) <= 16, " ".join(gauge.deepest)
    assert len(gauge.beneath_a_hook) <= 8, " ".join(gauge.beneath_a_hook)
