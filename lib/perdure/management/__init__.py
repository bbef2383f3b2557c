"""Lets the holder of the app's key update and read a board through its broker or server.

`boot()` starts it if the settings have "management". See docs/updates.md, and
docs/management-format.md for the bytes.
"""
