# SPDX-License-Identifier: GPL-2.0
"""A verified kernel tarball: from the cache, Debian's mirror or kernel.org."""

import hashlib
import http.client
import re
import shutil
import urllib.request
from collections.abc import Callable, Iterable
from pathlib import Path

from .apt import Apt
from .host import Error, check_space, distributions, say, scratch
from .settings import Settings

KERNEL_ORG = "https://cdn.kernel.org/pub/linux/kernel"
DEBIAN_RELEASES = {"6.12": "trixie"}
NEWER_KERNELS = "trixie-backports"


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def newest_first(base: str, names: Iterable[str]) -> list[tuple[str, str]]:
    """Return (version, name) for the names that hold a release of base."""
    pattern = re.compile(rf"(?:linux-)?({re.escape(base)}(?:\.(\d+))?)(?:-\d|\.tar\.xz$)")
    found = [(int(m[2] or 0), m[1], name) for name in names if (m := pattern.match(name))]
    return [(version, name) for _, version, name in sorted(found, reverse=True)]


def first_that_downloads(base: str, names: Iterable[str], get: Callable[[str], Path]) -> Path:
    for version, name in newest_first(base, names):
        say(f"downloading Linux {version}")
        try:
            path = get(name)
        except Error as error:
            cause = re.search(r"(?m)^E: (.*)", error.output)
            say(f"Linux {version} is listed but did not download: {cause[1] if cause else error}")
        else:
            return path.rename(path.with_name(f"linux-{version}.tar.xz"))
    raise Error(f"no Linux {base}.y that downloads")


def from_debian(settings: Settings, work: Path) -> Path:
    base = settings.base
    apt = Apt(work, "deb-src", DEBIAN_RELEASES.get(base, NEWER_KERNELS))
    return first_that_downloads(
        base, apt.versions("linux"), lambda version: apt.upstream_tarball(f"linux={version}")
    )


def from_kernel_org(settings: Settings, work: Path) -> Path:
    base = settings.base
    folder = f"{(settings.mirror or KERNEL_ORG).rstrip('/')}/v{base.split('.')[0]}.x"

    def fetch(name: str) -> Path:
        try:
            with urllib.request.urlopen(f"{folder}/{name}", timeout=60) as reply:
                with (work / name).open("wb") as file:
                    shutil.copyfileobj(reply, file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            check_space(str(error))
            raise Error(f"{folder}/{name}: {error}") from error
        return work / name

    def verified(name: str) -> Path:
        if sha256(fetch(name)) != sums[name]:
            raise Error(f"{name} does not match its SHA-256 sum")
        return work / name

    listing = fetch("sha256sums.asc").read_text(errors="replace")
    sums = {name: sum_ for sum_, name in re.findall(r"(?m)^([0-9a-f]{64})  (\S+)$", listing)}
    return first_that_downloads(base, sums, verified)


def tarball(settings: Settings) -> Path:
    """Only a whole, verified download is renamed into the cache."""
    base, store = settings.base, settings.cache / "downloads"
    store.mkdir(parents=True, exist_ok=True)
    if cached := newest_first(base, (path.name for path in store.iterdir())):
        return store / cached[0][1]
    sources = [from_kernel_org]
    if distributions() & {"debian", "ubuntu"} == {"debian"} and not settings.mirror:
        sources.insert(0, from_debian)
    for source in sources:
        with scratch(settings.cache, "download") as work:
            try:
                path = source(settings, work)
            except Error as error:
                say(str(error))
            else:
                return path.rename(store / path.name)
    raise Error(f"cannot download Linux {base}.y; give a tree or a tarball with KERNEL=")
