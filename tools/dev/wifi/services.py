"""The lab's real servers, on the router's address and their usual ports."""

import fcntl
import shutil
from pathlib import Path

from dev.environment import VENV
from dev.servers import Certificates, Mosquitto, NatsServer, programs
from dev.servers.process import Server, wait_until
from dev.wifi.namespace import ROUTER, SUBNET, TAP
from perdure_tools.toolchain import debian

NAMES = "broker.lan", "nats.lan", "time.lan", "pool.ntp.org"
MDNS_NAME = "broker.local"
CERTIFIED = [f"IP:{ROUTER}", *(f"DNS:{name}" for name in (*NAMES, MDNS_NAME))]

_PACKAGES = """dnsmasq-base chrony avahi-daemon libavahi-common3 libavahi-core7 libbsd0
    libc6 libcap2 libdaemon0 libdbus-1-3 libedit2 libexpat1 libffi8 libgmp10
    libgnutls30t64 libhogweed6t64 libidn2-0 libjansson4 libmd0 libmnl0
    libnetfilter-conntrack3 libnettle8t64 libnfnetlink0 libnftables1 libnftnl11
    libp11-kit0 libseccomp2 libsystemd0 libtasn1-6 libtinfo6 libunistring5 libxtables12"""


def unpacked() -> Path:
    """The folder with the router's programs. Call it while the network is in reach."""
    programs.unpacked()
    folder = VENV / "servers/router"
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            architecture = debian.native_architecture()
            debian.unpack_packages(_PACKAGES.split(), unfinished, architecture)
            unfinished.rename(folder)
    return folder


def _command(name: str) -> list[str]:
    folder = unpacked()
    loader = next(folder.glob("usr/lib/*/ld-linux*.so.*"))
    return [
        f"{loader}",
        "--library-path",
        f"{loader.parent}",
        f"{folder}/usr/sbin/{name}",
    ]


def address_of(number: int) -> str:
    return f"{SUBNET}.{10 + number}"


def chip_id_of(number: int) -> bytes:
    return bytes.fromhex("e6614c311b2f4a") + bytes([number])


def mac_of(number: int) -> bytes:
    return b"\x02" + chip_id_of(number)[3:]


class Dnsmasq(Server):
    """DHCP, with a fixed address for each board, and DNS for `NAMES` alone."""

    MOST_BOARDS = 8
    _READY = "DHCP, sockets bound"

    def _configure(self) -> list[str]:
        options = f"""no-daemon conf-file=/dev/null log-queries no-resolv no-hosts
            interface={TAP} except-interface=lo bind-interfaces local=/#/ local-ttl=60
            dhcp-range={SUBNET}.0,static,12h dhcp-authoritative no-ping
            dhcp-leasefile={self.folder.name}.leases""".split()
        options += [f"host-record={name},{ROUTER}" for name in NAMES]
        for number in range(self.MOST_BOARDS):
            options.append(f"dhcp-host={mac_of(number).hex(':')},{address_of(number)}")
        return [*_command("dnsmasq"), *(f"--{option}" for option in options)]


class Chrony(Server):
    """Serves this machine's time. It is told not to set the clock, and cannot."""

    _READY = "Disabled control of system clock"

    def _configure(self) -> list[str]:
        powerless = ["setpriv", "--bounding-set=-sys_time", "--inh-caps=-sys_time"]
        settings = ["local stratum 2", f"allow {SUBNET}.0/24", f"bindaddress {ROUTER}"]
        settings += ["cmdport 0", "bindcmdaddress /", "pidfile /"]
        return [
            *powerless,
            *_command("chronyd"),
            *"-4 -d -x -u root".split(),
            *settings,
        ]


class Avahi(Server):
    """Answers for `MDNS_NAME`."""

    _READY = "Server startup complete"

    def _configure(self) -> list[str]:
        (self.folder / "passwd").write_text("avahi:x:0:0::/:/bin/false\n")
        (self.folder / "group").write_text("avahi:x:0:\n")
        (self.folder / "avahi.conf").write_text(
            f"[server]\nhost-name={MDNS_NAME.removesuffix('.local')}\nuse-ipv6=no\n"
            f"allow-interfaces={TAP}\nenable-dbus=no\n"
            "[wide-area]\nenable-wide-area=no\n"
        )
        # It insists on a user of its own and on a folder in /run, so it sees private ones.
        script = 'mount -t tmpfs none /run && mount --bind . /etc && exec "$@"'
        options = "--no-drop-root --no-chroot --no-rlimits --file=/etc/avahi.conf"
        private = ["unshare", "--mount", "sh", "-c", script, "-"]
        return [*private, *_command("avahi-daemon"), *options.split()]


class Broker(Mosquitto):
    """Listens on 1883, and with TLS on 8883."""

    def __init__(self, folder: Path, tls: Certificates) -> None:
        lines = f"listener 1883 {ROUTER}", f"listener 8883 {ROUTER}"
        keys = f"certfile {tls.certificate}", f"keyfile {tls.key}"
        super().__init__(folder, extra="\n".join(lines + keys))

    def start(self) -> None:
        """Also waits for its observers, which come back by the wall clock."""
        earlier = len(self.log)
        super().start()
        wait_until(
            lambda: self.log[earlier:].count("SUBACK to obs") >= len(self._observers),
            lambda: "an observer has not come back",
        )

    @property
    def observer_pids(self) -> list[int]:
        return [observer._child.pid for observer in self._observers]


class Nats(NatsServer):
    def _configure(self) -> list[str]:
        return [*super()._configure(), "--addr", ROUTER, "--port", "4222"]
