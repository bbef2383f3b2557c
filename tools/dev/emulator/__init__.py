"""The emulated RP2040 of the tests and benchmarks."""

from pathlib import Path


def folder() -> Path:
    return Path(__file__).parent
