"""Reads MicroPython's firmware files, adds an app to them, and writes them to boards."""
