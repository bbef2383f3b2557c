"""The error that a command shows to its user in place of a traceback."""


class CommandError(Exception):
    """One clear line: what happened, to what, and what to do about it."""
