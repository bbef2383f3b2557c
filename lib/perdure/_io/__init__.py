"""Sleeping, asyncio, TCP and TLS, for the library's own packages."""

import sys

MICROPYTHON = sys.implementation.name == "micropython"
