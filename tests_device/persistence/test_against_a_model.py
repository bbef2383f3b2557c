"""Random programs of every persist and defer call, checked against a plain model.

A command is (name, steps), and so is each event: its handler runs the steps. The
model keeps one list of pending calls. Timing is free, so it follows the actor's trace
and asserts at each entry that the rules allow exactly that.
"""

from perdure import RESTART, RESUME, OneForOne, failed
from perdure.persistence import PersistentActor, WriteRejected
from perdure.testkit.virtual_toolbox import Random
from support.actors import child_of, puppet
from support.checks import raises
from support.persistence import new_rig

CALLS = ("persist", "persist_all", "defer")
CALLS += tuple(call + "_async" for call in CALLS)


class Restart(Exception):
    pass


class Resume(Exception):
    pass


class Programs:
    def __init__(self, seed):
        self.below = Random(seed).below
        self.count = 0

    def task(self, depth):
        self.count += 1
        name = self.count
        return name, [self.step(depth) for _ in range(self.below(depth + 1))]

    def step(self, depth):
        pick = self.below(40)
        if pick < 5:
            return ("stash", "stash", "unstash", "restart", "resume")[pick], []
        call = CALLS[pick % len(CALLS)]
        count = self.below(4) if "all" in call else 1
        return call, [self.task(depth - 1) for _ in range(count)]


def is_refused(name):
    return name % 11 == 0


def is_unencodable(name):
    return name % 17 == 0


class Subject(PersistentActor):
    persistence_id = "p"

    def __init__(self, trace, stashed_before):
        self.trace = trace
        self.stashed_before = stashed_before
        self.replayed = []

    def receive_recover(self, event):
        self.replayed.append(event[0])

    def on_recovery_completed(self):
        self.trace.append(("recovered", self.replayed))

    def on_persist_rejected(self, error, event):
        self.trace.append(("rejected", event[0], self.last_sequence_nr))

    def receive_command(self, command):
        self.trace.append(("command", command[0]))
        if ("stash", []) in command[1] and command[0] not in self.stashed_before:
            self.stashed_before.add(command[0])
            self.stash()
        else:
            self.perform(command[1])

    def handle(self, event):
        self.trace.append(("handler", event[0], self.last_sequence_nr))
        self.perform(event[1])

    def perform(self, steps):
        for call, tasks in steps:
            events = [
                task + (({0},) if is_unencodable(task[0]) else ()) for task in tasks
            ]
            if call == "restart":
                raise Restart
            elif call == "resume":
                raise Resume
            elif call == "unstash":
                self.unstash_all()
            elif call != "stash":
                getattr(self, call)(events if "all" in call else events[0], self.handle)


class Model:
    def __init__(self, commands, trace):
        self.mailbox, self.trace = commands[:], trace[:]
        self.stash, self.stashed_before = [], set()
        self.pending = []  # (task, number or 0, holds commands, rejected, atomic write)
        self.stored = []  # (name, number)
        self.issued = 0

    def run(self):
        self.recover()
        while self.trace:
            try:
                if self.trace[0][0] == "command":
                    self.command()
                else:
                    self.handler()
            except Resume:
                pass
            except Restart:
                self.recover()
        assert not self.mailbox and not self.pending

    def recover(self):
        """What was acknowledged is there, then some whole writes that were pending."""
        what, replayed = self.trace.pop(0)
        assert what == "recovered"
        unsure = [entry for entry in self.pending if entry[1] and not entry[3]]
        while unsure and (
            len(self.stored) < len(replayed)
            or (self.stored and self.stored[-1][0] in unsure[0][4])
        ):
            task, number = unsure.pop(0)[:2]
            self.stored.append((task[0], number))
        assert replayed == [name for name, _ in self.stored]
        self.issued = self.stored[-1][1] if self.stored else 0
        self.pending = []
        self.perform([("unstash", [])])

    def command(self):
        assert not any(entry[2] for entry in self.pending)
        command = self.mailbox.pop(0)
        assert self.trace.pop(0) == ("command", command[0])
        if ("stash", []) in command[1] and command[0] not in self.stashed_before:
            self.stashed_before.add(command[0])
            self.stash.append(command)
        else:
            self.perform(command[1])

    def handler(self):
        task, number, _, rejected, _ = self.pending[0]
        what, name, last_number = self.trace.pop(0)
        assert (what, name) == ("rejected" if rejected else "handler", task[0])
        assert number in (0, last_number)
        try:
            if not rejected:
                self.stored += [(name, number)] if number else []
                self.perform(task[1])
        finally:
            del self.pending[0]

    def perform(self, steps):
        for call, tasks in steps:
            names, holds = [task[0] for task in tasks], "async" not in call
            if call == "restart":
                raise Restart
            elif call == "resume":
                raise Resume
            elif call == "unstash":
                self.mailbox, self.stash = self.stash + self.mailbox, []
            elif "defer" in call and self.pending:
                self.pending.append((tasks[0], 0, holds, False, names))
            elif "defer" in call:
                assert self.trace.pop(0)[:2] == ("handler", names[0])
                self.perform(tasks[0][1])
            else:
                rejected = any(is_refused(n) or is_unencodable(n) for n in names)
                for task in tasks:
                    self.issued += 1
                    self.pending.append((task, self.issued, holds, rejected, names))


def run(seed):
    def refusing(events, after):
        if any(is_refused(event.payload[0]) for event in events):
            return failed(WriteRejected("not that one"))
        return write(events, after)

    rig, programs, trace, stashed = new_rig(seed), Programs(seed), [], set()
    write, rig.journal.store.write_messages = rig.journal.store.write_messages, refusing
    for method in "write_messages", "replay_messages":
        for _ in range(40 if seed % 4 else 0):
            rig.journal.delay(method, programs.below(8))
    strategy = OneForOne(lambda error: RESUME if type(error) is Resume else RESTART)
    parent, _ = puppet(rig.system, strategy=strategy)
    ref = child_of(rig.system, parent, lambda: Subject(trace, stashed))
    commands = [programs.task(3) for _ in range(15)] + [(0, [("restart", [])])]
    for command in commands:
        ref.tell(command)
        if programs.below(3) == 0:
            rig.system.run_for(programs.below(10))
    rig.system.run_for(5000)
    return commands, trace


def test_random_persist_programs_keep_every_ordering_rule_of_the_model():
    kinds = set()
    for seed in range(120):
        commands, trace = run(seed)
        kinds.update(entry[0] for entry in trace[1:])
        try:
            Model(commands, trace).run()
        except Exception as error:
            raise AssertionError("seed %d: %r" % (seed, error))
    assert kinds == {"command", "handler", "rejected", "recovered"}


def test_the_model_notices_a_trace_with_two_entries_swapped_or_one_missing():
    commands, trace = run(1)
    handlers = [at for at, entry in enumerate(trace) if entry[0] == "handler"]
    first, second = handlers[:2]
    swapped = trace[:]
    swapped[first], swapped[second] = trace[second], trace[first]
    for wrong in swapped, trace[:first] + trace[first + 1 :]:
        with raises(AssertionError):
            Model(commands, wrong).run()
