"""One run of the app: sets the scene, runs main.py, and decides when it has seen enough."""

import functools
import json
import os
import random
import sys
import threading
import types
from typing import Any, NoReturn

from perdure import ActorSystem
from perdure.device import local_flash, startup
from perdure_tools.check.child import booting, hardware, network
from perdure_tools.check.child.activation import identity_for
from perdure_tools.check.child.clock import Clock
from perdure_tools.check.child.confinement import confine
from perdure_tools.check.child.limits import Watchdog, limit_resources
from perdure_tools.check.child.observer import Observer
from perdure_tools.check.child.protocol import (
    APP_FOLDER,
    JOB_FILE,
    MAIN,
    REPORT_FILE,
    STILL_WAITS,
    Ending,
    Job,
    Problem,
    actor_label,
)
from perdure_tools.check.child.report import Report
from perdure_tools.check.child.wrapping import around

# How long a run goes on after the last stored thing that was read: if all have been, and
# if not. An app that waits often is held to the count instead.
_SETTLED_MS, _SETTLED_WAITS = 10_000, 500
_PATIENT_MS, _PATIENT_WAITS = 600_000, 5000
# One long sleep between two steps of main.py must not end the run.
_FEWEST_WAITS = 5
# How many slices the actors get at the end, unless they are reading the journal.
_LAST_SLICES = 200


class Session:
    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, JOB_FILE), "rb") as file:
            self._job = Job(*json.load(file))
        self._app_folder = os.path.realpath(os.path.join(folder, APP_FOLDER))
        self._report = Report(os.path.join(folder, REPORT_FILE), self._app_folder)
        self._watchdog = Watchdog(self._on_stall)
        self._clock = Clock(self._job.time_ms, self._on_wait)
        self._observer = Observer(self._job, self._report, self._on_progress)
        # Since the last progress.
        self._progress_ms = self._waits = self._slices = 0
        self._has_opened = self._has_run_actors = False
        self._is_due = self._is_finishing = False

    def run(self) -> NoReturn:
        self._set_the_scene()
        app = sys.modules["__main__"] = types.ModuleType("__main__")
        # As on a board, the two share their globals, and the second runs in any case.
        if os.path.exists("boot.py"):
            self._run_file("boot.py", app)
        self._run_file(MAIN, app)
        self._finish("ends")

    def _set_the_scene(self) -> None:
        job, clock = self._job, self._clock
        limit_resources()
        os.chdir(self._app_folder)
        random.seed(job.seed)
        vars(os)["urandom"] = random.Random(job.seed).randbytes
        clock.install()
        network.install(clock)
        if job.uses_asyncio:
            from perdure_tools.check.child import event_loop

            report = functools.partial(self._observer.add_error, "start", "a task")
            event_loop.install(clock, functools.partial(report, "fails"))
        hardware.install(job, clock, self._on_reset)
        booting.install(job, self._report)

        @around(ActorSystem, "run_slice")
        def run_slice(original: Any, system: Any) -> Any:
            self._has_run_actors = True
            idle_ms = original(system)
            if self._is_due and not self._is_finishing:
                self._finish(STILL_WAITS)
            return idle_ms

        @around(local_flash, "_mount")
        def mount(original: Any, region: Any) -> Any:
            self._has_opened = True
            self._report.add("opened")
            self._on_progress()
            return original(region)

        sys.path[:0] = [self._app_folder, os.path.join(self._app_folder, "lib")]
        confine(self._app_folder)

    def _run_file(self, name: str, app: types.ModuleType) -> None:
        path = app.__file__ = os.path.join(self._app_folder, name)
        sys.argv[:] = [path]
        try:
            with open(path, "rb") as file:
                source = file.read()
            exec(compile(source, path, "exec"), vars(app))
        except SystemExit:
            pass
        except BaseException as error:
            self._observer.add_error("start", name, "fails", error)
            if name == MAIN:
                self._report.add("cut short")

    def _on_reset(self) -> NoReturn:
        # Many apps answer any error with a reset.
        if isinstance(error := sys.exception(), Exception):
            self._observer.add_error("start", MAIN, "fails", error)
            self._report.add("cut short")
        self._finish("resets or sleeps")

    def _on_progress(self) -> None:
        self._progress_ms = self._clock.elapsed_ms
        self._waits = self._slices = 0
        self._clock.note_progress()
        self._watchdog.feed()

    def _on_wait(self) -> None:
        self._waits += 1
        if self._is_finishing:
            return
        self._watchdog.feed()
        has_read_all = self._has_opened and not self._unread()
        most_ms, most_waits = (
            (_SETTLED_MS, _SETTLED_WAITS)
            if has_read_all
            else (_PATIENT_MS, _PATIENT_WAITS)
        )
        is_late = self._clock.elapsed_ms - self._progress_ms > most_ms
        if is_late and self._waits > _FEWEST_WAITS or self._waits > most_waits:
            system = startup._system
            # Within a handler, the end of the slice is awaited, though not for ever.
            self._is_due = True
            if not (system and system.is_running) or self._waits > 2 * _PATIENT_WAITS:
                self._finish(STILL_WAITS)

    def _unread(self) -> list[str]:
        seen = self._observer.seen
        return [x for x in self._job.highest if x not in seen and x[0] != "$"]

    def _on_stall(self) -> NoReturn:
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        frames = self._report.frames_at(frame)
        self._report.add_problem(Problem("start", "the app", "hangs", "", frames))
        self._report.add("cut short")
        os._exit(0)

    def _finish(self, how: str) -> NoReturn:
        """Not by an exception, which the app could catch."""
        self._is_finishing = True
        try:
            frames = self._report.frames_at(sys._getframe())
            system = startup._system
            ending = Ending(
                how,
                frames,
                has_opened_journal=self._has_opened,
                has_booted=system is not None,
                has_run_actors=self._has_run_actors,
                is_in_handler=bool(system and system.is_running),
            )
            self._report.add("ending", ending)
            if system and not (system.is_finished or system.is_running):
                self._run_until_idle(system)
                if system.cluster:
                    self._activate_kinds(system)
                    self._run_until_idle(system)
            for name in self._observer.recovering:
                what = "does not finish its recovery"
                self._report.add_problem(
                    Problem("start", actor_label(name), what, "", frames)
                )
            self._observer.finish()
            self._report.add("done")
        finally:
            os._exit(0)

    def _run_until_idle(self, system: ActorSystem) -> None:
        self._slices = 0
        while self._slices < _LAST_SLICES and system.run_slice() == 0:
            self._slices += 1

    def _activate_kinds(self, system: ActorSystem) -> None:
        """A request would need the other members, so each actor is spawned directly."""
        config = system.cluster.core.config
        kinds = [kind for kind in config.kinds if kind in config.homes]
        for name in self._unread():
            for kind in kinds if name not in self._job.values else ():
                factory = config.kinds[kind]
                identity = identity_for(factory, name, config.member_name)
                if identity is not None:
                    system.spawn(functools.partial(factory, identity))
                    try:
                        self._report.add("home", (name, config.homes[kind](identity)))
                    except Exception as error:
                        what = "has no home"
                        self._observer.add_error(
                            "stored", actor_label(name), what, error
                        )
                    break
            self._watchdog.feed()
