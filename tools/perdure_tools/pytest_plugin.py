"""Fixtures for testing actors. pytest finds them wherever Perdure is installed."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

# Every pytest run in the environment loads this file, so the library loads on first use.
if TYPE_CHECKING:
    from perdure import ActorSystem
    from perdure.testkit import Probe, Rig

_SEED = pytest.StashKey[int]()
_FLASH_BLOCKS = 64


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--perdure-seed",
        type=int,
        default=0,
        help="seeds the random numbers of Perdure's fixtures (default: 0)",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and _SEED in item.stash:
        hint = f"Repeat this run with --perdure-seed={item.stash[_SEED]}"
        report.sections.append(("perdure", hint))
    return report


@pytest.fixture
def perdure_seed(request: pytest.FixtureRequest) -> int:
    """The value of --perdure-seed. A failing test that uses it prints it."""
    seed: int = request.config.getoption("--perdure-seed")
    request.node.stash[_SEED] = seed
    return seed


@pytest.fixture
def rig(perdure_seed: int) -> Rig:
    """A system in virtual time, with scriptable in-memory stores and `reboot()`."""
    from perdure.testkit import Rig

    return Rig(perdure_seed)


@pytest.fixture
def flash_rig(perdure_seed: int) -> Rig:
    """Like `rig`, with the real flash store on 256 KiB of simulated flash."""
    from perdure.testkit import Rig, SimulatedFlash

    return Rig(perdure_seed, SimulatedFlash(_FLASH_BLOCKS, seed=perdure_seed))


@pytest.fixture
def system(rig: Rig) -> ActorSystem:
    """The `rig`'s system, until it reboots."""
    return rig.system


@pytest.fixture
def probe(rig: Rig) -> Probe:
    """A `Probe` in the `rig`'s system, until it reboots."""
    return rig.probe()
