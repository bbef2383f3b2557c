"""The virtual board: MicroPython on simulated flash, behind a serial port."""

from perdure_tools.board.broker_server import BrokerServer
from perdure_tools.board.virtual_board import VirtualBoard

__all__ = ["BrokerServer", "VirtualBoard"]
