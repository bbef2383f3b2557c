"""Keeps a board within reach when its main.py has raised an error."""

from perdure.device.clock import date_ms
from perdure.device.crashes import CrashLog, traceback_of
from perdure.device.reset_timer import reset_timer
from perdure.device.startup import boot
from perdure.toolbox import Toolbox


def main_failed(error: Exception) -> None:
    """For the script that `perdure deploy` puts in place of a managed app's main.py."""
    # Not at the top, or the packer would keep them in the heap after every boot.
    from perdure.device.managed import begin_recording
    from perdure.device.storage import read_settings, state_folder

    settings = read_settings()[0]
    begin_recording(settings)
    lines = traceback_of(error, settings.secret_texts).split("\n")
    del lines[1:2]  # The script's own frame.
    traceback = "\n".join(lines)
    try:
        CrashLog(state_folder()).add("main.py failed", traceback, date_ms(Toolbox()))
    except (OSError, MemoryError) as another:
        print("perdure: the crash log cannot be written: %r" % another)
    print(traceback)
    # A watchdog that runs already will bring the board back, and count the failure.
    timer = reset_timer()
    if (settings.mqtt or settings.nats) and not timer.timeout_ms:
        timer.main_has_failed = True
        boot()  # In safe mode, which ends in a reset.
