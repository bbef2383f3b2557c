"""What the tests of clusters between real processes share."""

import time

from perdure_tools.cluster.client import client_settings, connect
from perdure_tools.errors import CommandError

KEY = "a key of 16 bytes"
QUICK = {"gossip_interval_ms": 100, "heartbeat_expiry_ms": 1500}
PATIENCE_S = 60


def client_of(folder, serial=None):
    return connect(client_settings(folder, None, [], serial), PATIENCE_S)


def eventually(attempt):
    """Calls `attempt` until its result is true, and returns that. Retries are needed
    because on a loaded machine any member can briefly seem to be gone."""
    deadline, error = time.monotonic() + PATIENCE_S, None
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except CommandError as raised:
            error = raised
        time.sleep(0.02)
    raise AssertionError(f"it never happened; the last error was {error}")


def wait_for_members(client, names):
    assert client.run_until(lambda: client.cluster.members() == names, PATIENCE_S)
