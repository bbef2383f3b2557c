"""Downloads what is missing, and goes on in new namespaces. Arguments are pytest's."""

import os
import subprocess
import sys

from dev.windows import downloads, wine
from perdure_tools.errors import CommandError

try:
    downloads.download()
except (CommandError, subprocess.CalledProcessError) as error:
    sys.exit(f"Wine could not be set up: {error}")
unshare = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc".split()
command = [*unshare, sys.executable, "-m", "dev.windows.init"]
command += [sys.executable, "-m", "dev.windows.session", *sys.argv[1:]]
os.execvpe("unshare", command, os.environ | {wine.SWITCH: "1"})
