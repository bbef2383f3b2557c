"""Three servers and four members under faults, and a check of the history afterwards."""

import asyncio
import contextlib
import itertools
import json
import random
import signal
import struct
import time
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

import cbor2
import nats
import pytest

from dev import loopback
from dev.crowd import KEY, SERVER_CONFIG, Crowd
from dev.servers import NatsCluster
from perdure.cluster import ClusterError
from perdure.cluster.identity_lookup import rendezvous
from perdure.future import PENDING

JOURNAL, LEASES = "perdure-journal", "KV_perdure-members-v1"
NAMES = ["board-1", "board-2", "laptop-1", "laptop-2"]
# Two for each member, so that every fault hits some.
LEDGERS = [
    ledger
    for name in NAMES
    for ledger in [
        each
        for each in map("ledger-{}".format, range(100))
        if rendezvous("ledger", each, NAMES) == name
    ][:2]
]
PATIENCE_S = 120


class FaultRun:
    def __init__(self, stack, folder, micropython32, seed):
        self.chance = random.Random(seed)
        self.servers = stack.enter_context(
            NatsCluster(folder / "nats", config=SERVER_CONFIG)
        )
        library = loopback.compile_library(folder / "lib")
        board = loopback.MicroPython(micropython32, library, 160, in_rom=True)
        main, urls = Path(__file__).with_name("ledger_member.py"), self.servers.urls
        self.members = {}
        for name in NAMES:
            app = loopback.write_nats_app(
                folder / name, main, name, KEY, urls, replicas=3
            )
            process = loopback.Process(app, board if "board" in name else None)
            self.members[name] = stack.enter_context(process)
        stack.callback(self._show_logs)
        self._crowd = stack.enter_context(Crowd(urls, join_timeout_ms=120_000))
        (self._client,) = self._crowd.clients(["client"])
        self._serial = itertools.count()
        self._asked = {}
        self.replies = []
        # The requests whose errors said that they had not run.
        self.denied = []

    @contextlib.contextmanager
    def resending_payloads(self):
        """Makes the client resend the payload when it gets no answer, as 0.2.0 did."""
        core = self._client.cluster.core

        def send(address, message, left_ms):
            payload = core.requests.pending[message.number].payload
            message = message._replace(payload=payload)
            type(core).send(core, address, message, left_ms)

        core.send = send
        try:
            yield
        finally:
            del core.send

    def _show_logs(self):
        for name, member in self.members.items():
            print(f"--- {name}\n{member.log[-6000:]}")

    def _keep_asking(self):
        self._crowd.run_for(0.05)
        for ledger in LEDGERS:
            if ledger in self._asked:
                entry, request = self._asked[ledger]
                try:
                    if (reply := request.poll()) is PENDING:
                        continue
                    self.replies.append(reply)
                except ClusterError as error:
                    if not error.may_have_run:
                        self.denied.append(entry)
            entry = f"request-{next(self._serial)}"
            self._asked[ledger] = entry, self._request(ledger, entry)

    def _request(self, ledger, entry, timeout_ms=None):
        return self._client.cluster.request("ledger", ledger, entry, timeout_ms)

    def recover(self, names=NAMES):
        """Goes on until each ledger has answered anew, from its owner among `names`."""
        since = len(self.replies)

        def is_whole():
            self._keep_asking()
            places = {r[3]: name for name in names for r in self._receipts_of(name)}
            answered = {(r[0], places.get(r[3])) for r in self.replies[since:]}
            return answered >= {(n, rendezvous("ledger", n, names)) for n in LEDGERS}

        self._crowd.run_until(is_whole, PATIENCE_S)

    def kill_one_and_pause_another(self):
        killed, paused = self.chance.sample(NAMES, 2)
        self.members[killed].kill()
        self.members[paused].child.send_signal(signal.SIGSTOP)
        # Their ledgers answer elsewhere only once both leases have run out.
        self.recover([name for name in NAMES if name not in (killed, paused)])
        self.members[paused].child.send_signal(signal.SIGCONT)
        self.members[killed].start()
        self.recover()
        assert "its lease had run out" in self.members[paused].log

    def reboot_members(self):
        for name in self.chance.sample(NAMES, 2):
            self.members[name].kill()
            self.members[name].start()
        self.recover()

    def reboot_before_a_reply(self):
        """Returns the entry that a member stored just before it lost its power."""
        name = self.chance.choice(NAMES)
        ledger = LEDGERS[2 * NAMES.index(name)]
        entry = f"unanswered-{next(self._serial)}"
        # Time enough for the member to be back before the last attempt.
        request = self._request(ledger, entry, 12_000)

        def is_stored():
            return any(r[2] == entry for r in self._receipts_of(name))

        self._crowd.run_until(is_stored, PATIENCE_S)
        self.members[name].kill()
        self.members[name].start()
        with pytest.raises(ClusterError) as failure:
            self._crowd.result(request)
        assert failure.value.may_have_run
        # Their replies may have come from the member's previous boot.
        self._asked.clear()
        self.recover()
        return entry

    def _leases_are_fresh(self):
        self._keep_asking()
        (account,) = self.servers.leader(LEASES).monitor("jsz?streams=1")[
            "account_details"
        ]
        (state,) = [s["state"] for s in account["stream_detail"] if s["name"] == LEASES]
        oldest = datetime.fromisoformat(state["first_ts"]).timestamp()
        return time.time() - oldest < 5.5

    def kill_a_leader(self, stream=JOURNAL):
        # Two elections with no renewal between them are one long outage.
        self._crowd.run_until(self._leases_are_fresh, PATIENCE_S)
        before = {reply[0]: reply[3] for reply in self.replies}
        self.servers.leader(stream).kill()
        began = time.monotonic()
        for each in LEASES, JOURNAL:
            self.servers.leader(each)
        # A split vote takes twice as long, and a renewal can follow 3 s after it.
        was_brief = time.monotonic() - began < 9
        self._asked.clear()
        self.recover()
        if was_brief:
            after = {reply[0]: reply[3] for reply in self.replies}
            assert after == before, "an election has stopped an activation"
        self.servers.start()

    def restart_all_servers(self, outage_s=0):
        self.servers.kill()
        self._crowd.run_for(outage_s)
        self._asked.clear()
        self.servers.start()
        self.recover()

    def _receipts_of(self, name):
        path = self.members[name].folder / "acknowledged.txt"
        lines = path.read_text().splitlines() if path.exists() else []
        return [json.loads(line) for line in lines if line.endswith("]")]

    def finish(self):
        """Stops the members, and returns all that was acknowledged to anybody."""
        for name, member in self.members.items():
            assert member.child.poll() is None, f"{name} has ended by itself"
            assert "MemoryError" not in member.log
            member.kill()
        return self.replies + [r for name in NAMES for r in self._receipts_of(name)]

    def observe(self, look):
        async def run():
            async with await nats.connect(self.servers.urls) as connection:
                return await look(connection.jetstream(timeout=30))

        self.servers.leader(JOURNAL)
        return asyncio.run(run())


async def read_messages(jetstream):
    """Every message of the journal, as the stream's leader has it."""
    state = (await jetstream.stream_info(JOURNAL)).state
    messages = []
    for place in range(state.first_seq, state.last_seq + 1):
        with contextlib.suppress(nats.js.errors.NotFoundError):
            messages.append(await jetstream.get_msg(JOURNAL, place))
    return messages


def events_in(message):
    """Read by the manual's description, with none of the library's code."""
    _, last, _, count, *names = struct.unpack_from(">QQQiHH", message.data, 12)
    at, ledger = 44 + sum(names), message.subject.rpartition(".")[2]
    for number in range(last - count + 1, last + 1):
        size, extra = struct.unpack_from(">II", message.data, at)
        yield ledger, number, cbor2.loads(message.data[at + 8 : at + 8 + size])
        at += 8 + size + extra


def violations(messages, receipts, denied=()):
    events = [event for message in messages for event in events_in(message)]
    stored, found = set(events), []
    writers = defaultdict(set)
    for ledger, number, entry, activation in receipts:
        writers[ledger, number].add(activation)
        if (ledger, number, entry) not in stored:
            found.append(f"missing: {entry} as {number} of {ledger}")
    for what in [event[:2] for event in events], [event[2] for event in events]:
        found += [f"twice: {key}" for key, n in Counter(what).items() if n > 1]
    found += [f"denied: {e}" for e in {event[2] for event in events} & set(denied)]
    found += [f"two writers: {key}" for key, w in writers.items() if len(w) > 1]
    return found
