"""Runs an app of `make bench-heap` with a topic on which it is told to fail and to stop."""

import perdure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.mqtt import MqttMessage


class Operator(perdure.Actor):
    def pre_start(self) -> None:
        self.system.mqtt.subscribe("operator", self.ref, qos=0)

    def receive(self, message: "MqttMessage") -> None:
        if message.payload != b"stop":
            raise ValueError("on purpose")
        self.system.shutdown()


def run(system: perdure.ActorSystem) -> None:
    system.spawn(Operator)
    system.run_forever()
    print("stopped")
