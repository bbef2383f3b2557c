"""Publishes five small messages a second."""

import perdure


class Chatter(perdure.Actor):
    count = 0

    def pre_start(self):
        self.ref.tell("publish")

    def receive(self, message):
        self.count += 1
        self.system.mqtt.publish("chatter", str(self.count))
        self.start_timer("publish", "publish", 200)


system = perdure.boot()
system.spawn(Chatter)
system.run_forever()
