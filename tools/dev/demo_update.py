"""Four virtual boards take an update through Mosquitto. A broken one stops at the first."""

import shlex
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from dev.managed_site import Site
from dev.servers import Mosquitto
from perdure_tools import cli
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import board_interpreter

_NAMES = [f"meter-{number}" for number in range(1, 5)]


def _type(line: str, expected_status: int) -> None:
    print(f"\n$ perdure {line}", flush=True)
    if cli.main(shlex.split(line)) != expected_status:
        raise CommandError(f"that should have ended with {expected_status}")


def _play(site: Site) -> None:
    boards = [site.plug_in(name) for name in _NAMES]
    for litres, board in enumerate(boards, 1):
        board.wait_for("Wi-Fi is up")
        board.pulse(15, 10 * litres)
        board.wait_for(f"stored {10 * litres}")
    print(f"{len(boards)} meters count pulses, and reach only {site.server.url}.")

    print('\nOne line of main.py changes: it now says "version 2".')
    site.edit("version 1", "version 2")
    _type("deploy --to 'meter-*'", 0)
    _type("logs --to meter-1 --no-follow", 0)

    print(
        "\nThe next version has a mistake above boot(), which only MicroPython meets."
    )
    site.edit("import units\n", "import units\n\nprint(units.NAME.title())\n")
    boots = [len(board.boots) for board in boards]
    _type("deploy --to 'meter-*'", 1)
    _type("doctor --to 'meter-*'", 0)

    if sum(len(board.boots) > before for board, before in zip(boards, boots)) != 1:
        raise CommandError("just one board should have tried it")
    for litres, board in enumerate(boards, 1):
        board.wait_for(f"version 2 has {10 * litres} litres")
        board.pulse(15)
        board.wait_for(f"stored {10 * litres + 1}")


def main() -> int | str:
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            Mosquitto(Path(folder, "mosquitto")) as broker,
            Site(Path(folder), broker, board_interpreter()) as site,
            chdir(site.app),
        ):
            _play(site)
    except (CommandError, TimeoutError) as error:
        return f"The demo failed: {error}"
    print("\nOne board tried it and went back. All run version 2, with every litre.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
