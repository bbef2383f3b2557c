"""The client against servers that are away, that refuse it, or that fall silent."""

import pytest
from on_nats.nats_support import Member

from dev.servers import NatsServer
from dev.servers.process import wait_until
from perdure.nats import MessageTooLarge, NatsAuthError, NatsUnavailable


def connected(member):
    member.until(lambda: member.client.connected)
    return member.client


def refusal(member):
    member.until(lambda: member.client.error)
    return member.client.error


def test_the_client_resubscribes_and_sends_what_waited_but_not_what_timed_out(
    nats_server,
):
    with Member(url=nats_server.url) as member:
        client, seen = connected(member), []
        client.subscribe("a", lambda message: seen.append(message.data))
        nats_server.kill()
        assert type(refusal(member)) is NatsUnavailable
        with pytest.raises(NatsUnavailable, match="no connection to 127.0.0.1"):
            member.wait(client.request("a", b"too late", timeout_ms=20))
        assert client.publish("a", b"waited")
        nats_server.start()
        member.until(lambda: seen)
        assert (seen, client.error, client._backlog_bytes) == ([b"waited"], None, 0)
        assert member.logged[-1].endswith("is back")


def test_the_client_leaves_a_silent_server_for_the_next(nats_server, tmp_path):
    with NatsServer(tmp_path / "second") as second:
        with Member(url=[nats_server.url, second.url], ping_ms=200) as member:
            client = connected(member)
            nats_server.pause()
            member.until(lambda: client.server_name in second.url and client.connected)
            assert "does not answer" in member.logged[0]


def test_the_client_answers_the_servers_pings(tmp_path):
    extra = 'ping_interval: "300ms"\nping_max: 2'
    with NatsServer(tmp_path, extra=extra) as server:
        with Member(url=server.url, ping_ms=600_000) as member:
            connected(member)
            member.system.run_for(1500)
            assert (member.client.connected, member.logged) == (True, [])


@pytest.mark.parametrize(
    ("wanted", "login", "options"),
    [
        ({"token": "s3cret"}, "", {"token": "s3cret"}),
        ({"token": "s3cret"}, "s3cret@", {}),
        ({"user": "u", "password": 'é@"3'}, "", {"user": "u", "password": 'é@"3'}),
        ({"user": "u", "password": "s3@:t"}, "u:s3%40:t@", {}),
    ],
)
def test_credentials_are_accepted(tmp_path, wanted, login, options):
    with NatsServer(tmp_path, **wanted) as server:
        with Member(url=server.url.replace("//", "//" + login), **options) as member:
            connected(member)
            assert member.logged == []


def test_wrong_credentials_are_named_once_and_never_shown(tmp_path):
    with NatsServer(tmp_path, user="u", password="right") as server:
        with Member(url=server.url.replace("//", "//u:s3cret@")) as member:
            with pytest.raises(NatsAuthError, match="Authorization Violation"):
                member.wait(member.client.request("a", timeout_ms=1000))
            member.until(lambda: member.client._failures >= 3)
            assert len(member.logged) == 1 and "s3cret" not in member.logged[0]


def test_an_authentication_timeout_is_not_reported_as_wrong_credentials(tmp_path):
    extra = "authorization {token: s3cret, timeout: 0.3}"
    with NatsServer(tmp_path, extra=extra) as server:
        with Member(url=server.url, token="s3cret") as member:
            # It starts to connect, and then a slow actor delays it.
            member.client._try_now()
            member.client.poll()
            closed = lambda: server.monitor("connz?state=closed")  # noqa: E731
            wait_until(lambda: closed()["connections"], closed)
            # One poll at a time, since the next attempt may follow at once and clear it.
            for _ in range(100):
                if not member.client.error:
                    member.client.poll()
            assert type(member.client.error) is NatsUnavailable
            connected(member)


def test_a_slow_tls_handshake_on_a_board_does_not_time_out(tmp_path, certificates):
    with NatsServer(tmp_path, tls=certificates) as server:
        with Member(url=server.url, tls=certificates.ca.read_bytes()) as member:
            toolbox, client = member.system.toolbox, member.client
            now_ms, flush, lag = toolbox.now_ms, client.flush_writes, []
            toolbox.now_ms = lambda: now_ms() + sum(lag)

            def flush_slowly():
                if client._in_handshake and not lag:
                    server.pause()
                    lag.append(8000)
                flush()

            client.flush_writes = flush_slowly
            member.until(lambda: lag)
            member.system.run_for(20)
            server.resume()
            assert member.logged == []
            connected(member)


def test_a_forbidden_subject_is_counted_and_the_connection_stays(tmp_path):
    user = '{user: u, password: p, permissions: {publish: {deny: "no"}}}'
    with NatsServer(tmp_path, extra=f"authorization {{users: [{user}]}}") as server:
        with Member(url=server.url, user="u", password="p") as member:
            member.client.publish("no")
            member.until(lambda: member.client.dropped)
            assert member.client.dropped == {"refused": 1} and member.client.connected


def test_what_the_server_would_hang_up_on_is_not_sent(tmp_path):
    with NatsServer(tmp_path, extra="max_payload: 3000") as server:
        with Member(url=server.url) as member:
            for _ in "before connecting", "after":
                with pytest.raises(MessageTooLarge):
                    member.wait(member.client.request("a", bytes(3001), None, 60_000))
            assert member.client.connected


def test_tls_on_one_side_only_is_named(nats_server, certificates, tmp_path):
    with Member(url=nats_server.url, tls=certificates.ca.read_bytes()) as member:
        assert "the server offers no TLS" in str(refusal(member))
    with NatsServer(tmp_path / "tls", tls=certificates) as server:
        with Member(url=server.url.replace("tls:", "nats:")) as member:
            assert "the server needs TLS" in str(refusal(member))
        with Member(url=server.url) as member:
            assert "CERTIFICATE_VERIFY_FAILED" in str(refusal(member))


@pytest.mark.parametrize("secure", [False, True])
def test_a_server_that_stops_reading_fills_only_the_buffer(
    tmp_path, certificates, secure
):
    with NatsServer(tmp_path, tls=certificates if secure else None) as server:
        tls = certificates.ca.read_bytes() if secure else None
        with Member(url=server.url, tls=tls, buffer_bytes=100_000) as member:
            client, seen, sent = connected(member), [], []
            client.subscribe("a", lambda message: seen.append(message.data))
            server.pause()
            while client.publish("a", data := b"%8d" % len(sent) * 5000):
                sent.append(data)
                member.system.run_until_idle()
            assert client.unsent_bytes <= 100_000 and client.dropped == {"unsent": 1}
            server.resume()
            member.until(lambda: len(seen) == len(sent))
            assert seen == sent
