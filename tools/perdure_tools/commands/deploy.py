"""Put an app on a board, restart it and follow what it prints.

Only what has changed is sent, compiled, with the parts of the library that the app
uses. The journal and the board's own data are never touched. If a deploy is
interrupted, the board boots the old app or the new one. Ctrl-C stops following, and
leaves the app running.

With --to it goes through the app's broker or server, while the old app runs. A board
keeps the new version only if that passes a trial, and else goes back by itself.
"""

import argparse
import contextlib
import math
import time
from pathlib import PurePath

from perdure_tools.arguments import (
    add_app_folder,
    add_ignore_heap,
    add_packing,
    positive_number,
)
from perdure_tools.deploy.app import App, read_app
from perdure_tools.deploy.install import install
from perdure_tools.deploy.log import Log
from perdure_tools.deploy.watch import Watcher
from perdure_tools.errors import CommandError
from perdure_tools.link.connection import Connection
from perdure_tools.link.ports import add_port_option
from perdure_tools.management.fleet import is_pattern
from perdure_tools.management.reach import add_reach, fleet_of
from perdure_tools.management.release import Release
from perdure_tools.management.rollout import Rollout
from perdure_tools.management.update import Options
from perdure_tools.terminal import complain, remark

_RECONNECT_SECONDS = 0.1
_REMOTE_SWITCHES = {
    "--accept-changes": "go ahead although the state differs, or cannot be compared",
    "--no-check": "do not replay the board's journal through the new code first",
    "--ignore-errors": "keep a version that logs errors during its trial",
    "--trust": "take a board for the app's although it was set up without the key",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_app_folder(parser)
    add_port_option(parser)
    add_packing(parser)
    add_ignore_heap(parser)
    parser.add_argument(
        "--overwrite",
        metavar="FILE",
        action="append",
        default=[],
        help="send this data file although the board has its own, which is lost",
    )
    then = parser.add_mutually_exclusive_group()
    then.add_argument("--watch", action="store_true", help="deploy again on each save")
    then.add_argument(
        "--no-follow", action="store_true", help="end once the board has restarted"
    )
    parser.add_argument(
        "--seconds",
        metavar="N",
        type=positive_number,
        default=math.inf,
        help="stop following after N seconds",
    )
    remote = add_reach(parser, "until Ctrl-C, if it has been heard before", False)
    remote.add_argument(
        "--first",
        metavar="N",
        type=positive_number,
        default=1,
        help="how many boards are tried before any other (default: 1)",
    )
    remote.add_argument(
        "--trial",
        metavar="SECONDS",
        type=_trial_seconds,
        default=Options.trial_ms // 1000,
        help="the time in which the new version must be up (default: %(default)s)",
    )
    for option, purpose in _REMOTE_SWITCHES.items():
        remote.add_argument(option, action="store_true", help=purpose)


def run(args: argparse.Namespace) -> int:
    if args.to:
        return _update(args)
    watcher = Watcher(args.folder) if args.watch else None
    app, log = read_app(args.folder), Log()
    with contextlib.closing(Connection(args.port)) as connection:
        _deploy(app, connection, log, args)
        if args.no_follow:
            return 0
        deadline = time.monotonic() + args.seconds
        with contextlib.suppress(KeyboardInterrupt):
            remark(f"{'watching and ' * args.watch}following the log; Ctrl-C leaves")
            while time.monotonic() < deadline:
                present = _listen(connection, log)
                if watcher and present and watcher.saved():
                    _deploy_again(args, connection, log)
    return 0


def _update(args: argparse.Namespace) -> int:
    if args.watch:
        raise CommandError("--watch is for USB. With --to, deploy for each change.")
    if args.trust and any(map(is_pattern, args.to)):
        raise CommandError(
            "--trust takes names, since a stranger could match a pattern"
        )
    wait_s = args.wait or (None if args.seconds == math.inf else args.seconds)
    with fleet_of(args) as fleet:
        app = read_app(args.folder)
        release = Release(app, args.packing, not args.ignore_heap, _prepare(app, args))
        options = Options(
            round(args.trial * 1000),
            args.ignore_errors,
            not args.no_check,
            args.accept_changes,
            args.safe_mode,
        )
        first = math.ceil(args.first)
        rollout = Rollout(fleet, release, options, first, wait_s, args.trust)
        return 0 if rollout.run() else 1


def _trial_seconds(text: str) -> float:
    if not 10 <= positive_number(text) <= 3600:
        raise argparse.ArgumentTypeError(f"expected 10 to 3600 seconds, not {text!r}")
    return float(text)


def _prepare(app: App, args: argparse.Namespace) -> list[str]:
    """Shows the app's warnings, and returns the files that are to be overwritten."""
    names = [PurePath(name).as_posix() for name in args.overwrite]
    for name in names:
        if name not in app.files:
            raise CommandError(f"--overwrite names {name}, which the app does not send")
    for warning in app.warnings():
        complain(f"warning: {warning}")
    return names


def _deploy(
    app: App, connection: Connection, log: Log, args: argparse.Namespace
) -> None:
    names = _prepare(app, args)
    log.hide(app.secrets())
    with connection.stopped() as link:
        remark(f"{link.facts.machine} on {link.port}, {link.facts.firmware}")
        files = install(link, app, names, args.packing, not args.ignore_heap)
        log.decode_with(files)
    log.forget_unfinished_line()


def _deploy_again(args: argparse.Namespace, connection: Connection, log: Log) -> None:
    try:
        _deploy(read_app(args.folder), connection, log, args)
    except (CommandError, OSError) as error:
        complain(str(error))


def _listen(connection: Connection, log: Log) -> bool:
    """False while the port is away, as a USB port is during a hard reset."""
    if not connection.is_open and not connection.reopen():
        time.sleep(_RECONNECT_SECONDS)
        return False
    try:
        log.add(connection.listen())
    except OSError:
        connection.close()
        remark(f"waiting for {connection.port} to come back")
        return False
    return True
