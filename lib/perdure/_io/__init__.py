"""Sleeping, asyncio, TCP and TLS, for the library's own packages."""

import sys

MICROPYTHON = sys.implementation.name == "micropython"

# What a stream can be waited for, as `select.poll` numbers them.
READ = 1
WRITE = 4
