"""Lets the holder of the app's key update and read a board through its broker or server.

`boot()` starts it if the settings have "management". See docs/updates.md, and
docs/management-format.md for the bytes.
"""

from perdure._lazy import load

_EXPORTS = ("rescue main_failed ",)


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
