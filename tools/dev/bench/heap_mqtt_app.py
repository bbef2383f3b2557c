"""The actor meter example, with a topic on which it is told to fail and to stop.

It is the main.py of `heap_lives.MqttMeter`, and the example's own is actor_meter.py.
"""

import actor_meter as example  # type: ignore[import-not-found]

import perdure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.mqtt import MqttMessage

failures: "list[Exception]" = []


def show(litres: int, leak: bool) -> None:
    if failures:
        raise failures.pop()
    print("litres", litres)


class Operator(perdure.Actor):
    def pre_start(self) -> None:
        self.system.mqtt.subscribe("operator", self.ref, qos=0)

    def receive(self, message: "MqttMessage") -> None:
        if message.payload == b"stop":
            self.system.shutdown()
        else:
            failures.append(ValueError("on purpose"))
            print("will fail")


def main() -> None:
    """The example's `main`, in its order, with the `Operator` added."""
    system = perdure.boot()
    supervised = perdure.backoff_on_stop(lambda: example.WaterMeter(show), 1000, 60_000)
    meter = system.spawn(supervised, "meter", mailbox_size=4)
    from perdure.device import InterruptCounter

    InterruptCounter(meter).count_pulses(example.PULSE_PIN)
    from readings import report  # type: ignore[import-not-found]

    report(system, example.WaterMeter.persistence_id, example.LEAK_LITRES)
    system.spawn(Operator)
    system.run_forever()
    print("stopped")


main()
