"""The scripts that stand in for a managed app's main.py, to catch its errors.

MicroPython has no hook for those. Each script runs the app's own with no more frames on
the stack than it must.
"""

APP_MAIN = "perdure-main.py"

_RUN = f"""\
try:
    with open("{APP_MAIN}", "rb") as _:
        _ = compile(_.read(), "main.py", "exec")
    exec(_)
except Exception as error:
"""
# If the library cannot report the error, the firmware does.
_REPORT = """\
    try:
        from perdure.management import main_failed
        main_failed(error)
    except Exception:
        raise error
"""

MANAGED_MAIN = f"""\
# `perdure deploy` wrote this. The app's own main.py is {APP_MAIN}.
{_RUN}{_REPORT}""".encode()


def trial_main(root: str) -> bytes:
    """For the boot that tries an update, which goes on once that has been kept.

    It looks for the guard only afterwards, or a leftover on the stack would keep the
    guard's code in the heap.
    """
    if_on_trial = 'if _ := __import__("sys").modules.get("_perdure_trial"):'
    return f"""\
__import__("os").chdir({root!r})
{_RUN}\
    {if_on_trial} _.fail_trial(error)
{_REPORT}\
{if_on_trial} _.fail_trial("main.py ended")
""".encode()
