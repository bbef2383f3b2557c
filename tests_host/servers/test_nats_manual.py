"""The samples of docs/nats.md work, against this test's own server."""

import subprocess
import sys

import pytest
from on_nats.nats_support import Member

from support.board_scripts import ROOT
from support.manual import printed_by, samples

URL = "nats://127.0.0.1:4222"
METER = """
from on_nats.nats_support import Tally
Tally.persistence_id = "meter"
stored = system.spawn(Tally).ask(3, 60_000)
"""


@pytest.mark.parametrize(("sample", "stored_as"), [(0, "north/meter"), (1, "meter")])
def test_a_samples_event_reaches_the_server(nats_server, tmp_path, sample, stored_as):
    code = samples("nats.md")[sample]
    assert code.count(URL) == 1
    code = code.replace(URL, nats_server.url)
    start = f"import sys; sys.path.append({str(ROOT / 'tests_host/servers')!r})\n"
    (tmp_path / "main.py").write_text(start + code + METER + "system.run_for(90_000)")
    with subprocess.Popen([sys.executable, "main.py"], cwd=tmp_path) as app:
        try:
            with Member("perdure", nats_server.url) as member:
                member.until(lambda: app.poll() or member.payloads(stored_as))
                assert member.payloads(stored_as) == [3]
        finally:
            app.kill()


AWAIT_THE_JOIN = """
while joined.poll() is perdure.PENDING:
    system.run_for(5)
print(cluster.members(), "perdure.cluster.gossip" in sys.modules)
system.shutdown()
"""


def test_the_fleet_built_by_hand_joins_without_loading_the_gossiper(
    nats_server, interpreter, tmp_path
):
    _shipping, stores, fleet = samples("nats.md")
    code = "import sys, perdure\nKEY, KINDS = bytes(16), {}\n"
    code += stores.replace(URL, nats_server.url) + fleet + AWAIT_THE_JOIN
    assert printed_by(interpreter, code, tmp_path) == "['north'] False\n"
