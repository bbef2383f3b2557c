"""A network namespace that nothing can leave, and a tap device in it."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
from pathlib import Path

from dev.servers.process import _starter
from perdure_tools.errors import CommandError

SUBNET = "10.77.0"
ROUTER = f"{SUBNET}.1"
TAP = "wifi0"

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_TUNSETIFF, _IFF_TAP, _IFF_NO_PI = 0x400454CA, 0x0002, 0x1000
# Linux puts these tunnels, switched off, into every namespace if their modules are loaded.
_ALWAYS_THERE = "lo sit0 tunl0 gre0 gretap0 erspan0 ip6tnl0 ip6gre0 ip_vti0 ip6_vti0"


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


def _call_libc(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise CommandError(
            f"no network namespace could be made ({os.strerror(ctypes.get_errno())})."
            " Without root, start a program with threads by `unshare --map-root-user`."
        )


def _enter_new_namespace() -> None:
    """Moves this thread, and the one that starts servers. There is no way back."""
    user, group = os.geteuid(), os.getegid()
    _call_libc("unshare", _CLONE_NEWNET | (_CLONE_NEWUSER if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    with open("/proc/thread-self/ns/net", "rb") as ours:
        _starter.submit(_call_libc, "setns", ours.fileno(), _CLONE_NEWNET).result()


def ways_out() -> set[str]:
    """The interfaces of this thread's namespace that can lead elsewhere."""
    return {name for _, name in socket.if_nameindex()} - set(_ALWAYS_THERE.split())


def open_tap() -> int:
    """The router's end of a new network. Closing it removes the device."""
    _enter_new_namespace()
    if others := ways_out():
        raise CommandError(f"the lab's namespace already has {', '.join(others)}")
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    request = struct.pack("16sH22x", TAP.encode(), _IFF_TAP | _IFF_NO_PI)
    fcntl.ioctl(tap, _TUNSETIFF, request)
    ip("link set lo up")
    ip(f"link set {TAP} address 02:00:00:00:00:01 addrgenmode none")
    ip(f"address add {ROUTER}/24 broadcast + dev {TAP} noprefixroute")
    ip(f"link set {TAP} up")
    # A delayed acknowledgement would be timed by the wall clock.
    ip(f"route add {SUBNET}.0/24 dev {TAP} quickack 1")
    return tap
