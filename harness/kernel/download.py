# SPDX-License-Identifier: GPL-2.0
"""A verified kernel tarball: from the cache, Debian's mirror or kernel.org."""

import functools
import hashlib
import http.client
import re
import shutil
import urllib.request
from collections.abc import Callable, Iterable
from pathlib import Path

from ..host import Error, check_space, distributions, say, scratch
from ..settings import Settings, too_old
from .apt import Apt

KERNEL_ORG = "https://cdn.kernel.org/pub/linux/kernel"
DEBIAN_SUITES = {"6.12": ("trixie-security", "trixie")}
NEWER_KERNELS = ("trixie-backports",)
# The names that a source lists, and how to download each.
Offers = dict[str, Callable[[], Path]]


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def version_of(tarball: Path) -> str:
    return tarball.name.removeprefix("linux-").removesuffix(".tar.xz")


def newest_first(base: str, names: Iterable[str]) -> list[tuple[str, str]]:
    """Return (version, name) for the names that hold a release which the series supports."""
    pattern = re.compile(rf"(?:linux-)?({re.escape(base)}(?:\.(\d+))?)(?:-\d|\.tar\.xz$)")
    found = [(int(m[2] or 0), m[1], name) for name in names if (m := pattern.match(name))]
    return [(v, name) for n, v, name in sorted(found, reverse=True) if not too_old(f"{base}.{n}")]


def from_debian(settings: Settings, work: Path) -> Offers:
    apt = Apt(work, "deb-src", DEBIAN_SUITES.get(settings.base, NEWER_KERNELS))
    return {v: functools.partial(apt.upstream_tarball, f"linux={v}") for v in apt.versions("linux")}


def from_kernel_org(settings: Settings, work: Path) -> Offers:
    folder = f"{(settings.mirror or KERNEL_ORG).rstrip('/')}/v{settings.base.split('.')[0]}.x"

    def get(name: str) -> Path:
        try:
            with urllib.request.urlopen(f"{folder}/{name}", timeout=60) as reply:
                with (work / name).open("wb") as file:
                    shutil.copyfileobj(reply, file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            check_space(str(error))
            raise Error(f"{folder}/{name}: {error}") from error
        return work / name

    def verified(name: str, expected: str) -> Path:
        if sha256(get(name)) != expected:
            raise Error(f"{name} does not match its SHA-256 sum")
        return work / name

    sums = re.findall(r"(?m)^([0-9a-f]{64})  (\S+)$", get("sha256sums.asc").read_text("latin-1"))
    return {name: functools.partial(verified, name, sum_) for sum_, name in sums}


def first_that_downloads(settings: Settings, offers: Offers, release: str) -> Path:
    listed = [pair for pair in newest_first(settings.base, offers) if release in ("", pair[0])]
    for version, name in listed:
        path = settings.cache / "downloads" / f"linux-{version}.tar.xz"
        try:
            if not path.exists():
                say(f"downloading Linux {version}")
                got = offers[name]()
                path = got.rename(got.with_name(path.name))
        except Error as error:
            cause = re.search(r"(?m)^E: (.*)", error.output)
            say(f"Linux {version} is listed but did not download: {cause[1] if cause else error}")
            continue
        if version != listed[0][0]:
            say(f"the newest release, {listed[0][0]}, was not to be had; using {version}")
        return path
    raise Error(f"no Linux {release or f'{settings.base}.y'} there that downloads")


def fetch(settings: Settings, work: Path, release: str = "") -> Path:
    """Return one release, or the newest that is on offer now: in work, unless it is cached."""
    sources = [from_kernel_org]
    if distributions() & {"debian", "ubuntu"} == {"debian"} and not settings.mirror:
        sources.insert(0, from_debian)
    for source in sources:
        try:
            return first_that_downloads(settings, source(settings, work), release)
        except Error as error:
            say(str(error))
    raise Error(f"cannot download Linux {release or f'{settings.base}.y'}")


def tarball(settings: Settings) -> Path:
    """Only a whole, verified download is renamed into the cache."""
    store = settings.cache / "downloads"
    store.mkdir(parents=True, exist_ok=True)
    if cached := newest_first(settings.base, (path.name for path in store.iterdir())):
        return store / cached[0][1]
    with scratch(settings.cache, "download") as work:
        try:
            path = fetch(settings, work)
        except Error as error:
            raise Error(f"{error}; give a tree or a tarball with KERNEL=") from error
        return path.rename(store / path.name)
