"""Publishes five messages a second, of which 24 are too many for lwIP's memory."""

import perdure


class Chatter(perdure.Actor):
    count = 0

    def pre_start(self):
        self.ref.tell("publish")

    def receive(self, message):
        self.count += 1
        self.system.mqtt.publish("chatter", "%250d" % self.count)
        self.start_timer("publish", "publish", 200)


system = perdure.boot()
system.spawn(Chatter)
system.run_forever()
