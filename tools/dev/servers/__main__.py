import sys

from dev.servers import programs
from perdure_tools.errors import CommandError

try:
    programs.unpacked()
    programs.unpacked(old=True)
except CommandError as error:
    sys.exit(f"The servers could not be unpacked: {error}")
