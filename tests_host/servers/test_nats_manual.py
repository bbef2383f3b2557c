"""The samples of docs/nats.md work, against this test's own server."""

import re
import subprocess
import sys

import pytest
from on_nats.nats_support import Member

from support.board_scripts import ROOT

METER = """
from on_nats.nats_support import Tally
Tally.persistence_id = "meter"
stored = system.spawn(Tally).ask(3, 60_000)
"""


@pytest.mark.parametrize(("sample", "stored_as"), [(0, "meter"), (1, "north/meter")])
def test_a_samples_event_reaches_the_server(nats_server, tmp_path, sample, stored_as):
    page = (ROOT / "docs/nats.md").read_text(encoding="utf-8")
    code = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)[sample]
    code, replaced = re.subn(r"nats://127.0.0.1:4222", nats_server.url, code)
    assert replaced == 1
    start = f"import sys; sys.path.append({str(ROOT / 'tests_host/servers')!r})\n"
    (tmp_path / "main.py").write_text(start + code + METER + "system.run_for(90_000)")
    with subprocess.Popen([sys.executable, "main.py"], cwd=tmp_path) as app:
        try:
            with Member("perdure", nats_server.url) as member:
                member.until(lambda: app.poll() or member.payloads(stored_as))
                assert member.payloads(stored_as) == [3]
        finally:
            app.kill()
