"""Prints the time each second."""

import perdure
from perdure.device import local_zone, timestamp_ms


class WallClock(perdure.Actor):
    def pre_start(self):
        self.ref.tell("show")

    def receive(self, message):
        now_ms = timestamp_ms(self.system)
        local = now_ms and local_zone().local_time(now_ms)
        print("time", now_ms, local and [local.day, local.hour, local.minute])
        self.start_timer("show", "show", 1000)


system = perdure.boot()
system.spawn(WallClock)
system.run_forever()
