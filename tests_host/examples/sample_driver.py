"""Runs one sample on simulated flash, on any interpreter. `sample_sources.drive` calls it.

A sample that calls `perdure.boot()` is run whole at each boot. Of any other, the class
is spawned.
"""

import json
import sys

from sample_uses import USES

import perdure
import perdure.device
from perdure.device import deep_sleep
from perdure.device.pulse_input import inputs
from perdure.mqtt import MqttMessage
from perdure.persistence import PersistentActor
from perdure.testkit import Rig, SimulatedFlash
from support.mqtt import ScriptedClient

BAD_COMMANDS = (
    [
        None,
        True,
        False,
        2.5,
        1.0,
        float("nan"),
        -(10**9),
        "Read",
        "",
        "1",
        b"1",
        b"open",
    ]
    + [[1], (), (1,), (1, 2), {}, {"litres": 1}, ("dose", -1), ("dose", None), object()]
    + [MqttMessage("farm/valve/set", junk, False) for junk in (b"", b"7.5", b"\xff")]
)


def stay_awake(system, ms):
    pass


class Hardware:
    """Stands for `machine`, and for each of its classes that a sample uses."""

    IN = OUT = PULL_UP = IRQ_FALLING = IRQ_RISING = 0
    reading = 0

    def __call__(self, *arguments, **options):
        return self

    irq = value = init = deinit = __call__

    def read_u16(self):
        return self.reading


class Board:
    def __init__(self, name, sample, block_count):
        self.use = USES[name]
        self.sample = sample
        self.flash = SimulatedFlash(block_count)
        self.hardware = sys.modules["machine"] = Hardware()
        self.hardware.Pin = self.hardware.ADC = self.hardware.Timer = self.hardware
        self.code = compile(sample["source"], name, "exec")
        self.rig = self.names = self.actor = None
        self.steps, self.expected, self.rejected = 0, self.use.initial, []
        sys.path.append(sample["folder"])
        perdure.boot = lambda **options: self.rig.system
        perdure.ActorSystem.run_forever = lambda system: None
        perdure.device.deep_sleep = stay_awake

    def boot(self, broker=False):
        """Boots after a power cut. Returns the events replayed and the bytes read."""
        bytes_before = self.flash.bytes_read
        if self.rig:
            self.rig.reboot()
            for pulse_input in inputs.values():  # A power cut frees the pins too.
                pulse_input.close()
        else:
            self.rig = Rig(flash=self.flash, quiet=True)
        if broker or self.use.needs_broker:  # It never answers.
            self.rig.system.mqtt = ScriptedClient(
                self.rig.system, "mqtt://away", "north"
            )
        self.actor, self.replayed = None, 0
        self.sender = self.rig.system.spawn(perdure.Actor)
        self.use.on_boot(self)
        if self.use.is_app or not self.names:
            self._run_source()
        if not self.use.is_app:
            self.rig.system.spawn(lambda: self.kind(*self.use.arguments))
        self.run_until(lambda: self.actor, "recover")
        self.await_state()
        return self.replayed, self.flash.bytes_read - bytes_before

    def _run_source(self):
        self.names = {"__name__": "__main__" if self.use.is_app else "sample"}
        self.names["print"] = lambda *words: None
        if not self.use.is_app:
            exec(self.sample["earlier"], self.names)
        exec(self.code, self.names)
        self.kind = kind = self.names[self.sample["class_name"]]
        receive, completed = kind.receive_recover, kind.on_recovery_completed

        def receive_recover(actor, event):
            self.replayed += self.actor is None
            receive(actor, event)

        def on_recovery_completed(actor):
            assert self.actor is None, "the actor was restarted"
            self.actor = actor
            completed(actor)

        kind.on_persist_rejected = lambda _, error, event: self.rejected.append(error)
        kind.receive_recover = receive_recover
        kind.on_recovery_completed = on_recovery_completed

    def run_until(self, condition, what):
        system = self.rig.system
        system.run_until_idle()
        for _ in range(2000):
            assert not self.rejected, (self.steps, self.rejected)
            if condition():
                return
            system.run_for(1)
        raise AssertionError(
            "it did not %s after %d steps; it has %r for %r and logged %r"
            % (what, self.steps, self.actor and self.state(), self.expected, self.log())
        )

    def state(self):
        return self.use.state(self.actor)

    def log(self):
        return self.rig.toolbox.logged[-5:]

    def step(self):
        self.steps += 1
        self.use.act(self)
        self.await_state()

    def await_state(self):
        self.run_until(lambda: self.state() == self.expected, "reach its state")

    def refuse_bad_commands(self):
        actor, probe = self.actor, self.rig.probe()
        number = actor.last_sequence_nr
        for command in BAD_COMMANDS + self.use.bad_commands:
            assert actor.ref.tell(command, probe.ref)
            self.rig.system.run_for(5)
            assert actor.last_sequence_nr == number, "it stored %r" % (command,)
            assert self.actor is actor and self.rig.system.find(actor.ref.path)
            failures = [line for line in self.log() if "Error: " in line]
            assert not failures, (command, failures)
        assert self.state() == self.expected


def events_that_fit(block_count):
    """How many of the smallest events fill a journal of this size."""

    class Hoarder(PersistentActor):
        persistence_id = "hoarder"

        def receive_command(self, event):
            self.persist(event, lambda event: self.reply(True))

        def on_persist_rejected(self, error, event):
            self.reply(False)

    rig = Rig(flash=SimulatedFlash(block_count), quiet=True)
    hoarder, count = rig.spawn(Hoarder), 0
    while rig.ask(hoarder, 1) is True:
        count += 1
    return count


def live(board, journals, broker=False):
    """Stores `journals` times the journal's capacity, with three boots for each."""
    holds = events_that_fit(board.flash.block_count)
    boots = []
    while board.steps < journals * holds:
        boots.append(board.boot(broker))
        board.refuse_bad_commands()
        for _ in range(holds // 3 + len(boots)):
            board.step()
    board.boot(broker)
    laps = board.flash.erases // board.flash.block_count
    return {"holds": holds, "steps": board.steps, "boots": boots, "laps": laps}


def wake(board, journals, most_wakes):
    """Each wake stores one reading, and ends in the real `deep_sleep`.

    Of each journal's worth, the readings beyond `most_wakes` are stored in one boot.
    """
    holds, worst = events_that_fit(board.flash.block_count), []
    for lap in range(1, journals + 1):
        perdure.device.deep_sleep = deep_sleep
        costs = [wake_once(board) for _ in range(min(holds, most_wakes))]
        worst.append([max(column) for column in zip(*costs)])
        perdure.device.deep_sleep = stay_awake
        board.steps += 1
        board.boot()
        while board.steps < lap * holds:
            board.step()
    return worst


def wake_once(board):
    """Returns the events replayed and the bytes read."""
    board.flash.reset_counters()
    board.steps += 1
    board.boot()
    board.rig.system.run_for(100)
    assert board.actor.last_sequence_nr == board.steps
    logged = board.log()
    assert len(logged) == 1 and "no deep sleep here" in logged[0], logged
    return board.replayed, board.flash.bytes_read


def record(board, steps, path, broker=False):
    """Stops early if the journal is full. Returns the steps stored, and the state."""
    board.boot(broker)
    while board.steps < steps and not board.rejected:
        before = board.steps, board.expected
        try:
            board.step()
        except AssertionError:
            if not board.rejected:
                raise
            board.steps, board.expected = before
    board.rig.system.run_for(100)
    with open(path, "wb") as file:
        file.write(board.flash.image())
    return {"steps": board.steps, "state": board.expected}


def resume(board, steps, state, path, more_steps, broker=False):
    """Starts on a recorded journal, and must find `state` there."""
    with open(path, "rb") as file:
        board.flash.load_image(file.read())
    board.steps, board.expected = steps, state
    board.boot(broker)
    for _ in range(more_steps):
        board.step()
    replayed, _ = board.boot(broker)
    return {"steps": board.steps, "replayed": replayed}


def main():
    with open(sys.argv[1]) as file:
        job = json.load(file)
    options = job["options"]
    board = Board(job["name"], job["sample"], options.pop("block_count"))
    task = {"live": live, "wake": wake, "record": record, "resume": resume}[job["task"]]
    print(json.dumps(task(board, **options)))


main()
