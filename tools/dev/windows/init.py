"""The first process of Wine's namespace: runs the command in its arguments, and ends
with it. Linux then kills all that is left in the namespace."""

import os
import signal
import sys
import time

# A Wine that cannot start a part of itself may start more copies of it without end.
_MAX_PROCESSES = 60


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)  # Orphans too.
        if ended == child:
            return os.waitstatus_to_exitcode(status)
        if sum(map(str.isdigit, os.listdir("/proc"))) > _MAX_PROCESSES:
            sys.exit(f"Wine was stopped, as it had over {_MAX_PROCESSES} processes.")
        if not ended:
            time.sleep(0.1)


if __name__ == "__main__":
    sys.exit(main())
