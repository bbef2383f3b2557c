"""Unpacks Debian's packages, without root and without touching the system.

apt gets lists, a cache and an empty package database of its own. MicroPython
starts through its own loader and C library, so it runs on older releases too.
"""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from perdure_tools.errors import CommandError

_SUITE = "trixie"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_ARCHITECTURES = {
    ("x86_64", 32): "i386",
    ("x86_64", 64): "amd64",
    ("aarch64", 32): "armhf",
    ("aarch64", 64): "arm64",
}
_PACKAGES = (
    "micropython libc6 libffi8 libgcc-s1 libmbedcrypto16 libmbedtls21 libmbedx509-7"
).split()
_TIMEOUT_S = 300

# The machine's settings still apply, for their proxies; its hooks must not run.
_NO_HOOKS = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Default-Release;
#clear APT::Architectures;
"""


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    try:
        done = subprocess.run(
            command, cwd=cwd, capture_output=True, text=True, timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise CommandError(f"{command[0]} took over {_TIMEOUT_S} s") from None
    if done.returncode:
        raise CommandError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _mirror() -> str:
    """The Debian mirror that this machine's apt already uses."""
    if chosen := os.environ.get("PERDURE_DEBIAN_MIRROR"):
        return chosen
    system = platform.freedesktop_os_release()
    if system["ID"] == "debian":
        query = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
        for filters in (
            ["Label: Debian"],
            # Until the first `apt-get update` no source has a label.
            ["--no-release-info", f"Release: {system.get('VERSION_CODENAME')}"],
        ):
            if mirrors := _run(*query, *filters, "Component: main").split():
                return mirrors[0]
    raise CommandError("apt knows no Debian mirror; name one in PERDURE_DEBIAN_MIRROR")


def native_architecture(bits: int = 64) -> str:
    """Debian's name for what this machine runs; CommandError if apt cannot serve it."""
    architecture = _ARCHITECTURES.get((platform.machine(), bits))
    if architecture is None or not shutil.which("apt-get") or not _KEYRING.exists():
        raise CommandError("it needs x86-64 or Arm Linux with apt and Debian's keyring")
    return architecture


def _private_apt(suite: str, architecture: str, kind: str, work: Path) -> list[str]:
    """An apt-get command that knows only the `kind`, deb or deb-src, of `suite`."""
    for folder in ("lists/partial", "cache", "empty"):
        (work / folder).mkdir(parents=True)
    (work / "status").touch()
    (work / "apt.conf").write_text(_NO_HOOKS)
    target = "Packages" if kind == "deb" else "Sources"
    (work / "sources.list").write_text(
        f"{kind} [arch={architecture} signed-by={_KEYRING} target={target}]"
        f" {_mirror()} {suite} main\n"
    )
    settings = {
        "APT::Architecture": architecture,
        "Dir::Cache": work / "cache",
        "Dir::Etc::Preferences": work / "status",
        "Dir::Etc::PreferencesParts": work / "empty",
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": work / "empty",
        "Dir::State::Lists": work / "lists",
        "Dir::State::Status": work / "status",
    }
    apt = ["apt-get", "--quiet", "--config-file", str(work / "apt.conf")]
    apt += [f"--option={name}={value}" for name, value in settings.items()]
    _run(*apt, "--option=APT::Update::Error-Mode=any", "update")
    return apt


def unpack_packages(
    names: Sequence[str], folder: Path, architecture: str, suite: str = _SUITE
) -> None:
    """Lays the packages' files out in `folder`, without what they depend on."""
    with tempfile.TemporaryDirectory() as work:
        apt = _private_apt(suite, architecture, "deb", Path(work))
        _run(*apt, "download", *names, cwd=Path(work))
        for package in sorted(Path(work).glob("*.deb")):
            _run("dpkg-deb", "--extract", package, folder)


def unpack_upstream_sources(folders: Mapping[str, Path]) -> None:
    """Unpacks each source package into its folder, without Debian's patches."""
    with tempfile.TemporaryDirectory() as work:
        apt = _private_apt(_SUITE, native_architecture(), "deb-src", Path(work))
        _run(*apt, "source", "--download-only", *folders, cwd=Path(work))
        for name, folder in folders.items():
            archive = min(Path(work).glob(f"{name}_*.orig.tar.*"))  # not its .asc
            folder.mkdir(parents=True, exist_ok=True)
            tar = ["tar", "--extract", "--strip-components=1", "--no-same-owner"]
            _run(*tar, "--file", archive, cwd=folder)


def install(bits: int, folder: Path) -> None:
    """Leaves a launcher at `folder`/bin/micropython."""
    unpack_packages(_PACKAGES, folder, native_architecture(bits))
    loader = next(folder.glob("usr/lib/*/ld-linux*.so.*")).relative_to(folder)
    launcher = folder / "bin/micropython"
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(
        f"#!/bin/sh\nroot={shlex.quote(str(folder))}\n"
        f'exec "$root/{loader}" --library-path "$root/{loader.parent}"'
        ' "$root/usr/bin/micropython" "$@"\n'
    )
    launcher.chmod(0o755)
