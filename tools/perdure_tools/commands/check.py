"""Replay journals through an app's new code, and report what would fail or change.

The app runs on this computer, on a copy of each journal and with no network. The exit
status is 1 if anything fails or differs, if a journal is damaged, or if the new code
stops sooner than the old.
"""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from perdure_tools.check import Subject, check_update, old_code
from perdure_tools.check.version import Version
from perdure_tools.deploy.app import App, read_app
from perdure_tools.deploy.provenance import describe_app
from perdure_tools.errors import CommandError
from perdure_tools.journal.places import read_source
from perdure_tools.management.journals import journal_on
from perdure_tools.management.reach import add_reach, fleet_of, visit
from perdure_tools.management.release import by_digest, subject_on
from perdure_tools.terminal import complain, remark

_BACKUPS = "*.journal"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="*",
        help=f"a backup, a folder of backups named {_BACKUPS}, an app's folder, a flash "
        "dump or a board's port (default: the one attached board)",
    )
    parser.add_argument(
        "--app",
        dest="folder",
        metavar="DIR",
        type=Path,
        default=Path("."),
        help="the folder of the new code (default: this one)",
    )
    parser.add_argument(
        "--old",
        metavar="DIR|REVISION",
        help="the code that wrote the journals, as a folder or a git revision "
        "(default: git's HEAD, if that differs)",
    )
    parser.add_argument(
        "--no-restart", action="store_true", help="leave a board's app stopped"
    )
    add_reach(parser, with_app=False)


def run(args: argparse.Namespace) -> int:
    app = read_app(args.folder)
    status = 0
    for subject in _on_boards(args, app) if args.to else _subjects(args, app):
        if isinstance(subject, CommandError):
            complain(str(subject))
            status = 1
            continue
        findings = check_update(app.files, subject)
        findings.show()
        if findings.failures or findings.differences or findings.is_incomplete:
            status = 1
    return status


def _subjects(args: argparse.Namespace, app: App) -> Iterator[Subject | CommandError]:
    """An error stands for a source that cannot be read, which does not stop the rest."""
    old_files = _old_files(app, args.old)
    for source in _sources(args.sources or ["auto"]):
        try:
            image = read_source(source, restart=not args.no_restart)
        except CommandError as error:
            yield error
        else:
            yield Subject(
                image.origin if source == "auto" else source, image, old_files
            )


def _on_boards(args: argparse.Namespace, app: App) -> Iterator[Subject | CommandError]:
    """Each board has the source of the code that it runs."""
    if args.sources:
        raise CommandError("give either --to, or a port, folder or file")
    old_files = None if args.old is None else _old_files(app, args.old)
    known = by_digest(app.files | describe_app(app.files, {}, None))
    with fleet_of(args) as fleet:
        found = visit(
            fleet, args, lambda board: subject_on(board, journal_on(board), known)
        )
    for subject in found.values():
        if old_files and isinstance(subject, Subject):
            subject = replace(subject, old_files=old_files)
        yield subject


def _sources(given: list[str]) -> Iterator[str]:
    for source in given:
        # An app's folder stands for its own journal, whatever backups lie in it.
        is_app = (Path(source) / "main.py").is_file()
        backups = [] if is_app else sorted(Path(source).glob(_BACKUPS))
        yield from [str(backup) for backup in backups] or [source]


def _old_files(app: App, given: str | None) -> Mapping[str, bytes] | None:
    if given is not None:
        if Path(given).is_dir():
            return old_code.from_folder(Path(given))
        return old_code.from_git(app.folder, given)
    try:
        files = old_code.from_git(app.folder, "HEAD")
    except CommandError:
        remark("git has no earlier version of the app. To compare with one, give --old")
        return None
    new = Version(app.files)
    if Version(files).completed_from(new).has_same_code(new):
        remark("the app is as in git's HEAD. To compare with other code, give --old")
        return None
    remark("the old code is taken from git's HEAD")
    return files
