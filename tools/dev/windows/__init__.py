"""Windows' Python under Wine, with the `perdure` command installed as a user has it.

`python -m dev.windows` installs it into .venv, and then runs tests_host/windows.
"""
