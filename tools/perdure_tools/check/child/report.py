"""Writes the child's records, and gives an error the app's own files and lines."""

import json
import os
import re
import sys
import threading
import traceback
from types import FrameType

from perdure_tools.check.child.protocol import Cause, Problem

_MAX_PROBLEMS = 50
_MAX_FRAMES = 4
_MAX_CHAINED_ERRORS = 8
# Longer than any secret, which could not be masked if it were cut.
_MAX_ERROR_LENGTH = 20_000


class Report:
    def __init__(self, path: str, app_folder: str) -> None:
        self._file = open(path, "w", encoding="utf-8")
        self._app_prefix = os.path.join(app_folder, "")
        self._lock = threading.Lock()
        self._problems: set[tuple[str, Cause]] = set()

    def add(self, kind: str, record: object = None) -> None:
        line = json.dumps([kind, record])
        with self._lock:
            print(line, file=self._file, flush=True)

    def add_error(
        self,
        cause: Cause,
        subject: str,
        what: str,
        error: BaseException,
        is_under_way: bool = False,
    ) -> None:
        """An error that `is_under_way` has yet to pass through the app's frames."""
        frames = self.frames_at(sys._getframe()) if is_under_way else []
        frames = (frames + self.frames_of(error))[-_MAX_FRAMES:]
        text = str(error).replace(self._app_prefix, "")[:_MAX_ERROR_LENGTH]
        text = re.sub(r" at 0x[0-9a-fA-F]+>", ">", text)
        text = type(error).__name__ + (text and ": " + text)
        self.add_problem(Problem(cause, subject, what, text, frames))

    def add_problem(self, problem: Problem) -> None:
        """Only the first of each subject and cause, since a supervisor repeats them."""
        key = problem.subject, problem.cause
        has_room = problem.cause != "later" or len(self._problems) < _MAX_PROBLEMS
        if key not in self._problems and has_room:
            self._problems.add(key)
            self.add("problem", problem)

    def frames_of(self, error: BaseException | None) -> list[str]:
        """The library wraps an upgrade's error in its own, so causes are followed."""
        stack: list[traceback.FrameSummary] = []
        for _ in range(_MAX_CHAINED_ERRORS):
            if error is not None:
                stack += traceback.extract_tb(error.__traceback__)
                error = error.__cause__ or error.__context__
        return self._own(stack)

    def frames_at(self, frame: FrameType | None) -> list[str]:
        return self._own(traceback.extract_stack(frame))

    def _own(self, stack: list[traceback.FrameSummary]) -> list[str]:
        lines = []
        for frame in stack:
            if frame.filename.startswith(self._app_prefix):
                name = frame.filename[len(self._app_prefix) :].replace(os.sep, "/")
                lines.append(f"{name}, line {frame.lineno}: {frame.line}")
        return lines[-_MAX_FRAMES:]
