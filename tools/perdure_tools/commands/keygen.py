"""Make an app's signing key, and switch management over the network on.

The public half goes into perdure.json. The private half is a file in the app's folder,
which git ignores and no board is sent. Deploy once more over USB, and from then on
`deploy`, `logs`, `doctor` and the others take --to.
"""

import argparse
import os
from pathlib import Path

from perdure.device.settings import FILE_NAME
from perdure_tools.arguments import add_app_folder
from perdure_tools.deploy.app import require_app
from perdure_tools.errors import CommandError
from perdure_tools.git import git_would_take, ignore
from perdure_tools.keys import KEY_FILES, Key, own_key
from perdure_tools.settings import read_settings, with_setting
from perdure_tools.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_app_folder(parser)
    parser.add_argument(
        "--replace",
        action="store_true",
        help="make a new pair although the app has one. The next deploy gives it to a board",
    )


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    require_app(folder)
    before = read_settings(folder, to_boot=False)
    if before.management and not args.replace:
        has_private = own_key(folder, before) is not None
        raise CommandError(
            "the app has a key already"
            + ", whose private half is not in this folder" * (not has_private)
            + ". Its boards obey no other until they are deployed to. --replace makes a "
            "new pair."
        )
    key, path = Key.generate(), folder / FILE_NAME
    text = with_setting(folder, "management", {"public_key": key.public})
    # In this order, so that a failure leaves no key for git, and no setting without one.
    ignore(folder, KEY_FILES)
    key.save(folder)
    if git_would_take(key.path_in(folder)):
        key.path_in(folder).unlink()
        raise CommandError(f"git would take {KEY_FILES} all the same; see .gitignore")
    unfinished = path.with_name("." + FILE_NAME)
    unfinished.write_bytes(text)
    os.replace(unfinished, path)
    print(printable(f"Made {key.path_in(folder)}, which git ignores. Keep a copy:"))
    print("without it, only a USB cable reaches the boards.")
    print(printable(f'Put its public half into {path}, as "management".'))
    if not before.watchdog_ms:
        print('That also starts a watchdog of 60 s, which "watchdog_ms" changes.')
    if not (before.mqtt or before.nats):
        print('Boards are reached through a server, so add "mqtt" or "nats" there too.')
    if before.management and own_key(folder, before):
        print(
            "Next: perdure deploy --to NAME, for each board. Then delete the old key."
        )
    else:
        print("Next: perdure deploy, over USB. From then on: perdure deploy --to NAME")
    return 0
