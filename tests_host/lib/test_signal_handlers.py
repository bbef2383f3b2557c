"""On a laptop a signal handler stands where a board has a soft interrupt."""

import subprocess
import sys

PROGRAM = """
import signal
from perdure import Actor, ActorSystem

class Counter(Actor):
    count = 0

    def receive(self, message):
        self.count += 1
        if self.count == 5000:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.system.shutdown()

system = ActorSystem()
counter = system.spawn(Counter, mailbox_size=100_000)
signal.signal(signal.SIGALRM, lambda *_: counter.tell("tick"))
signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0001)
system.run_forever()
"""


def test_a_tell_from_a_signal_handler_never_deadlocks_the_sleep():
    subprocess.run(
        [sys.executable, "-c", PROGRAM], check=True, capture_output=True, timeout=60
    )
