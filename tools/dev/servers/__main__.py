import sys

from dev.servers import programs
from perdure_tools.errors import CommandError

try:
    for suite in programs.STABLE, programs.OLD, programs.NEWEST:
        programs.unpacked(suite)
except CommandError as error:
    sys.exit(f"The servers could not be unpacked: {error}")
