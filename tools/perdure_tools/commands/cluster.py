"""Join a cluster as a client: list its members, make a request or follow a topic.

The cluster's name, key, and seeds or NATS servers are those of the app's perdure.json and
perdure.secrets.json. PERDURE_CLUSTER_KEY in the environment overrides the key.
"""

import argparse
import ast
import json
import sys
import warnings
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live

from perdure.actor.actor import Actor
from perdure.device.schema import is_seed, is_server
from perdure_tools.arguments import positive_number
from perdure_tools.cluster.client import Client, client_settings, connect
from perdure_tools.cluster.members import Survey, table
from perdure_tools.errors import CommandError
from perdure_tools.journal.payloads import as_json, as_text
from perdure_tools.terminal import complain, printable

# Each question costs a board a garbage collection.
_REFRESH_S = 2
_LONGEST_TIMEOUT_S = 86_400


def configure(parser: argparse.ArgumentParser) -> None:
    _add_options(parser)
    parser.set_defaults(action=_members, once=False, json=False, timeout=10.0)
    parser.set_defaults(app=Path("."), name=None, seed=[], server=[], serial=None)
    actions = parser.add_subparsers(metavar="ACTION")

    def add(name: str, action: object, help: str) -> argparse.ArgumentParser:
        subparser = actions.add_parser(name, help=help, description=help)
        subparser.set_defaults(action=action)
        _add_options(subparser)
        return subparser

    members = add("members", _members, "show a live table of members (the default)")
    members.add_argument("--once", action="store_true", help="print it once, and end")
    request = add("request", _request, "ask a virtual actor, and print its reply")
    request.add_argument("kind", metavar="KIND")
    request.add_argument("identity", metavar="IDENTITY")
    request.add_argument(
        "message",
        metavar="MESSAGE",
        type=_message,
        help="JSON, a Python literal, or plain text",
    )
    follow = add("follow", _follow, "print what is published to a topic")
    follow.add_argument("topic", metavar="TOPIC")


def _add_options(parser: argparse.ArgumentParser) -> None:
    def add(option: str, help: str, to: Any = parser, **rest: Any) -> None:
        # With no default here, an option may stand before the action or after it.
        to.add_argument(option, help=help, default=argparse.SUPPRESS, **rest)

    add("--app", "the app's folder (default: this one)", metavar="DIR", type=Path)
    add("--name", "the cluster's name, in place of the app's")
    way = parser.add_mutually_exclusive_group()
    add(
        "--seed",
        "a member to join through, in place of the app's seeds; may be repeated",
        way,
        metavar="HOST:PORT",
        type=_seed,
        action="append",
    )
    add(
        "--server",
        "a NATS server to join through, in place of the app's; may be repeated",
        way,
        metavar="URL",
        type=_server,
        action="append",
    )
    add("--serial", "the port that a board's UART is wired to", way, metavar="PORT")
    add(
        "--timeout",
        "how long to wait for the cluster, and for each reply (default: 10)",
        metavar="SECONDS",
        type=positive_number,
    )
    add("--json", "print one JSON value a line", action="store_true")


def _seed(text: str) -> str:
    if not text.isascii() or not is_seed(text):
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, not {text!r}")
    return text


def _server(text: str) -> str:
    if not text.isascii() or not is_server(text):
        # Not repeated, since it may hold a password.
        raise argparse.ArgumentTypeError("expected nats://HOST:PORT or tls://HOST:PORT")
    return text


def _message(text: str) -> object:
    for parse in json.loads, ast.literal_eval:
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            pass
    # A mistyped list or dict must not be sent to the entity as a string.
    if text.lstrip().startswith(tuple("[{(\"'")):
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither JSON nor a Python literal"
        )
    return text


def run(args: argparse.Namespace) -> int:
    own = client_settings(args.app, args.name, args.seed, args.serial, args.server)
    timeout_s = min(args.timeout, _LONGEST_TIMEOUT_S)
    with connect(own, timeout_s, args.action is _members) as client:
        try:
            args.action(client, args)
        except ValueError as error:  # An invalid kind, identity or topic.
            raise CommandError(str(error))
    return 0


def _members(client: Client, args: argparse.Namespace) -> None:
    survey, console = Survey(client), Console()
    survey.ask()
    if args.json or args.once or not sys.stdout.isatty():
        client.run_until(survey.is_complete)
        if args.json:
            for row in survey.rows():
                print(json.dumps(row))
        else:
            # A pipe has no width, and a member should stay on one line.
            Console(width=None if sys.stdout.isatty() else 400).print(
                table(survey.rows())
            )
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            client.run_until(survey.is_complete, 1)
            live.update(table(survey.rows()), refresh=True)
            client.system.run_for(_REFRESH_S * 1000)
            survey.ask()


def _request(client: Client, args: argparse.Namespace) -> None:
    _print(client.request(args.kind, args.identity, args.message), args.json)


def _follow(client: Client, args: argparse.Namespace) -> None:
    arrived: list[object] = []

    class Follower(Actor):
        def receive(self, message: object) -> None:
            arrived.append(message)

    client.wait(client.cluster.subscribe(args.topic, client.system.spawn(Follower)))
    complain(f"following {args.topic!r}; Ctrl-C ends it")
    while True:
        client.system.run_for(50)
        # Not in the actor, whose supervisor would swallow a closed pipe's error.
        while arrived:
            _print(arrived.pop(0), args.json)


def _print(value: object, in_json: bool) -> None:
    if in_json:
        print(json.dumps(as_json(value), default=repr), flush=True)
    else:
        print(printable(as_text(value)), flush=True)
