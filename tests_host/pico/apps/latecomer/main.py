"""First imports persistence inside a running actor."""

import perdure


class Parent(perdure.Actor):
    def receive(self, litres):
        from meter import Meter

        self.spawn(Meter).tell(litres)


system = perdure.boot()
system.spawn(Parent).tell(3)
system.run_forever()
