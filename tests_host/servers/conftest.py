"""Running servers on loopback, for the tests that `make test-servers` runs.

A test that needs other options makes its own: `with NatsServer(tmp_path, ...)`.
"""

import pytest

from dev.servers import Certificates, Mosquitto, NatsCluster, NatsServer


@pytest.fixture
def nats_server(tmp_path):
    with NatsServer(tmp_path / "nats") as server:
        yield server


@pytest.fixture
def nats_cluster(tmp_path):
    with NatsCluster(tmp_path / "nats") as cluster:
        yield cluster


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path / "mosquitto") as broker:
        yield broker


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture(params=[Mosquitto, NatsServer], ids=["mqtt", "nats"])
def kind(request):
    return request.param
