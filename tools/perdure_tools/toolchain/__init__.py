"""Finds the MicroPython builds on this machine, and fetches those that it lacks."""
