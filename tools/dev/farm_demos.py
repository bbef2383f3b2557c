"""What the demos of a cluster and of a fleet share."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from rich.console import Console

from dev import loopback
from perdure_tools.cluster.client import Client, client_settings, connect
from perdure_tools.cluster.members import Survey, table
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import find_builds

NAMES = ["east", "north", "south"]
PATIENCE_S = 60


def check(holds: object, otherwise: str) -> None:
    if not holds:
        raise CommandError(otherwise)


def small_board(folder: Path) -> loopback.MicroPython:
    build = find_builds().get(32)
    if build is None:
        sys.exit("This demo needs 32-bit MicroPython, which `perdure setup` installs.")
    print(f"Three members on {build}: a heap of 160 KiB each, the code in ROM.")
    library = loopback.compile_library(folder / "lib")
    return loopback.MicroPython(build, library, heap_kib=160, in_rom=True)


def wait_for_members(client: Client, names: list[str]) -> None:
    agreed = client.run_until(lambda: client.cluster.members() == names, PATIENCE_S)
    check(agreed, f"the members are {client.cluster.members()}, not {names}")


def show_members(client: Client) -> None:
    survey = Survey(client)
    survey.ask()
    client.run_until(survey.is_complete)
    Console(width=100).print("", table(survey.rows()), "")
    check(all(row["answered"] for row in survey.rows()), "a member did not answer")


Members = Mapping[str, loopback.Process]


def perform(
    play: Callable[[Client, Members], None], members: Members, key: str
) -> None:
    """Runs `play` with a client. A failure prints the members' logs, and exits."""
    try:
        own = client_settings(members[NAMES[-1]].folder, None, [], None)
        own.key = key  # Overrides any key from the environment.
        with connect(own, timeout_s=20) as client:
            play(client, members)
    except CommandError as error:
        for name, member in members.items():
            print(f"--- {name}\n{member.log}", file=sys.stderr)
        sys.exit(f"The demo failed: {error}")
