"""Emulated Pico W boards on a network of their own, with real servers and faults.

See "The Wi-Fi lab" in docs/development.md.
"""

from dev.wifi.board import Board
from dev.wifi.images import make_image, write_app
from dev.wifi.lab import Lab
from dev.wifi.namespace import ROUTER

__all__ = ["ROUTER", "Board", "Lab", "make_image", "write_app"]
