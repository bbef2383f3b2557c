"""Checks the certificates that the settings name, since a bad one stops every boot."""

import posixpath
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path

from perdure._io.certificates import certificates_in
from perdure.device.network import MAX_CA_BYTES_ON_BOARDS
from perdure.device.settings import Settings
from perdure_tools.errors import CommandError


def check_for_board(settings: Settings, files: Mapping[str, bytes]) -> None:
    """`files` are the app's. An absolute path may name a file of the board's own."""
    for scheme, key, name in _in_use(settings):
        if name and name[0] == "/":
            data = files.get(posixpath.normpath(name).lstrip("/"))
        elif (data := files.get(posixpath.normpath(name or "."))) is None:
            raise CommandError(
                f"the app cannot boot: {scheme}:// needs {key} to name a file of the "
                "app's, with the certificate of the authority that signed the server's"
            )
        if data and len(data) > MAX_CA_BYTES_ON_BOARDS:
            raise CommandError(
                f"the app cannot boot: {key}: {name} has {len(data):,} bytes, and a "
                f"board takes {MAX_CA_BYTES_ON_BOARDS:,}. Keep only the authority that "
                "signed the server's certificate"
            )
        if data is not None:
            _check_content(f"{key}: {name}", data)


def check_for_laptop(settings: Settings, folder: Path) -> None:
    """Without a file, the machine's own authorities are used."""
    for _, key, name in _in_use(settings):
        if name and not (folder / name).is_file():
            raise CommandError(f"the app cannot boot: {key}: there is no file {name}")
        if name:
            _check_content(f"{key}: {name}", (folder / name).read_bytes())


def _in_use(settings: Settings) -> Iterator[tuple[str, str, str | None]]:
    """For each connection over TLS: its scheme, its setting, and the file's name."""
    if settings.nats and settings.nats.servers[0].startswith("tls"):
        yield "tls", '"nats.ca_file"', settings.nats.ca_file
    if settings.mqtt and settings.mqtt.broker.startswith("mqtts"):
        yield "mqtts", '"mqtt.ca_file"', settings.mqtt.ca_file


def _check_content(what: str, data: bytes) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        for certificate in certificates_in(data):
            context.load_verify_locations(cadata=certificate)
    except ssl.SSLError:
        raise CommandError(f"the app cannot boot: {what} is not a certificate")
    except ValueError as error:
        raise CommandError(f"the app cannot boot: {what} {error}")
