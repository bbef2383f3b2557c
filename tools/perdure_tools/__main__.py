"""Lets `python -m perdure_tools` stand in for the `perdure` command."""

import sys

from perdure_tools.cli import main

sys.exit(main())
