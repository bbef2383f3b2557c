"""The scripts that stand in for a managed app's main.py, to catch its errors.

MicroPython has no hook for those. Each script runs the app's own with no more frames on
the stack than it must.
"""

APP_MAIN = "perdure-main.py"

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
try:
    with open("{APP_MAIN}") as _:
        _ = compile(_.read(), "main.py", "exec")
    exec(_)
except Exception as error:
{_REPORT}""".encode()

# For the boot that tries an update, which goes on after that has been kept.
TRIAL_MAIN = f"""\
try:
    exec(__import__("_perdure_trial").compiled("{APP_MAIN}", "main.py"))
except Exception as error:
    __import__("_perdure_trial").fail_trial(error)
{_REPORT}\
__import__("_perdure_trial").fail_trial("main.py ended")
""".encode()
# The line of that script which is first in each traceback.
TRIAL_FRAME = '  File "main.py", line 2, in <module>'
