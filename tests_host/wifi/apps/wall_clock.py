"""Prints the time each second."""

import perdure
from perdure.device import local_time, timestamp_ms


class WallClock(perdure.Actor):
    def pre_start(self):
        self.ref.tell("show")

    def receive(self, message):
        now_ms = timestamp_ms(self.system)
        print("time", now_ms, now_ms and list(local_time(self.system, now_ms)[:5]))
        self.start_timer("show", "show", 1000)


system = perdure.boot()
system.spawn(WallClock)
system.run_forever()
