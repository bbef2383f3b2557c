"""The `perdure` command: finds the subcommands, runs one and reports its errors."""

import argparse
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import metadata

from perdure_tools import commands
from perdure_tools.errors import CommandError
from perdure_tools.terminal import accept_any_text, printable


def _version() -> str:
    try:
        return metadata.version("perdure")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="perdure", description="Laptop tools for boards that run Perdure."
    )
    parser.add_argument("--version", action="version", version=f"perdure {_version()}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        description = (module.__doc__ or "").strip()
        subparser = subparsers.add_parser(
            found.name.replace("_", "-"),
            help=description.partition("\n")[0].replace("%", "%%"),
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(subparser)
        subparser.set_defaults(run_command=module.run)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args, extra = parser.parse_known_args(argv)
    if extra:
        problem = f"unrecognized arguments: {' '.join(extra)}"
        # The shell has put the names of files in place of a pattern.
        if getattr(args, "to", None) and all(map(os.path.lexists, extra)):
            problem += ". Put a pattern in quotes, as in --to '*'"
        parser.error(printable(problem))
    return args


def main(argv: Sequence[str] | None = None) -> int:
    accept_any_text()
    args = _parse(argv)
    try:
        status: int = args.run_command(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # As in `perdure ... | head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (CommandError, OSError) as error:
        print(f"perdure: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
