"""Actors on other boards and laptops, reached over encrypted links."""

from perdure._lazy import load, refuse_star_import

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "*transport RemoteError Transport ",
    "udp UdpTransport ",
    "*frames ",
    "uart UartTransport ",
    "*link ",
    "*node BlockListProvider ",
    "extension RemoteExtension RemoteExtensionId ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
