import sys

from dev.wifi import services
from perdure_tools.errors import CommandError

try:
    services.unpacked()
except CommandError as error:
    sys.exit(f"The lab's servers could not be unpacked: {error}")
