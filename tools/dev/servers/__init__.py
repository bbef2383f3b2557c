"""Debian's nats-server and Mosquitto on loopback, for the tests, demos and benchmarks.

`python -m dev.servers` unpacks them into .venv. Each also does so on first use.
"""

from dev.servers.certificates import Certificates
from dev.servers.mosquitto import Mosquitto, MosquittoSub
from dev.servers.nats import NatsCluster, NatsServer

__all__ = ["Certificates", "Mosquitto", "MosquittoSub", "NatsCluster", "NatsServer"]
