"""Replays a board's journal through new code, before that code is sent to the board."""

from perdure_tools.check.findings import Findings
from perdure_tools.check.subject import Subject
from perdure_tools.check.update import check_update

__all__ = ["Findings", "Subject", "check_update"]
