# SPDX-License-Identifier: GPL-2.0
"""The make variables, which arrive in the environment. They are read and checked here, once."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .compiler import CROSS, Compiler
from .host import ROOT, Error, say
from .postings import PARTS, listing, sections

T = TypeVar("T")
# Only the CPU model chooses between the two kinds of atomics.
CPUS = {"LSE": "neoverse-n1", "LL/SC": "cortex-a57"}
DEFAULT_BASE = "7.3"
# The oldest release that each series is meant to apply to. make check-stable tries them.
OLDEST = {"7.4": "7.4", "7.3": "7.3.4", "6.18": "6.18.5", "6.12": "6.12.116"}
# Those before which it is known not to.
FIRM = ("6.12",)
# A shell often has these set for something else, so they count only on the command line.
COMMON_NAMES = (
    *("LLVM", "CROSS_COMPILE", "PATCHES", "MODULE", "TARGETS", "KNOWN"),
    *("FILES", "PACKAGES", "OPTIONS"),
)
# These choose a guest.
FOR_A_GUEST = (
    *("BASE", "KERNEL", "PATCHES", "CONFIG", "OPTIONS", "LSE_ONLY", "LLVM", "CROSS_COMPILE", "CPU"),
    *("MODULE", "TARGETS", "FILES", "PACKAGES", "BUSYBOX", "CACHE"),
)
FOR_A_KERNEL = ("KERNEL", "BUSYBOX", "CONFIG", "CPU")


def too_old(version: str) -> bool:
    base, _, release = version.rpartition(".")
    return base in FIRM and int(release) < int(OLDEST[base].rpartition(".")[2])


def check_release(version: str) -> None:
    if too_old(version):
        oldest = OLDEST[version.rpartition(".")[0]]
        raise Error(f"Linux {version} is too old for this series, which needs {oldest} or later")


def bases(folder: Path = ROOT / "patches") -> list[str]:
    """Return the kernels that have a series: the one that it is written on, then newest first."""
    names = (path.parent.name for path in folder.glob("*/series"))
    return sorted(
        names, key=lambda name: (name != DEFAULT_BASE, [-int(n) for n in re.findall(r"\d+", name)])
    )


def lacking(folder: Path) -> list[str]:
    """Return the postings that have not been carried over to a base's folder."""
    first = folder.with_name(bases(folder.parent)[0])
    every, own = (dict.fromkeys(sections(listing(f)).values()) for f in (first, folder))
    return [name for name in every if name not in own]


@dataclass(frozen=True)
class Settings:
    """docs/using.md describes the variable behind each field."""

    cache: Path
    base: str = DEFAULT_BASE
    base_given: bool = False
    patches: Path = ROOT / "patches"
    kernel: Path | None = None
    mirror: str = ""
    busybox: Path | None = None
    config: Path | None = None
    compiler: Compiler = Compiler()
    compilers: tuple[str, ...] = ()
    quick_compilers: tuple[str, ...] = ()
    jobs: int = 1
    cpu: str = CPUS["LSE"]
    lse_only: bool = False
    part: str = ""
    out: Path | None = None
    tree: Path = ROOT / "linux"
    module: Path | None = None
    targets: Path | None = None
    known: Path | None = None
    files: tuple[Path, ...] = ()
    packages: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    duration: int = 600
    long: bool = False
    timed: bool = False
    sweep: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    typed: tuple[str, ...] = ()  # the NAME=value that make needs to boot the same guest again

    @property
    def paths(self) -> list[str]:
        """Return the kinds of atomics that the user's kernel can boot with."""
        return ["LSE"] if self.lse_only else list(CPUS)

    @property
    def patch_dir(self) -> Path:
        return self.patches / self.base


def rank(version: str) -> int:
    """Number the releases. A major version lasts for about twenty."""
    major, minor = map(int, version.split(".")[:2])
    return major * 20 + minor


def choose_base(settings: Settings, tree: Path, version: str) -> str:
    own, known = version.rpartition(".")[0], bases(settings.patches)
    if own in known:
        if settings.base_given and settings.base != own:
            raise Error(f"{tree} is Linux {version}, which contradicts BASE={settings.base}")
        return own
    if not settings.base_given:
        nearest = min(known, key=lambda name: abs(rank(name) - rank(version)))
        raise Error(
            f"{tree} is Linux {version}; there is a series for {', '.join(f'{b}.y' for b in known)}"
            f". BASE={nearest} tries the nearest, untested"
        )
    say(f"trying the series for {settings.base} on Linux {version}, which is UNTESTED")
    return settings.base


def path(text: str) -> Path:
    try:
        return Path(text).expanduser().absolute()
    except RuntimeError as error:
        raise ValueError("names a home folder that does not exist") from error


def existing(text: str) -> Path:
    if not path(text).exists():
        raise ValueError("does not exist")
    return path(text)


def patch_folder(text: str) -> Path:
    """Take a release's patches/ folder, or the release itself."""
    for folder in (existing(text), path(text) / "patches"):
        if bases(folder):
            return folder
    raise ValueError("is not a patches/ folder: it has no <base>/series")


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("is not a number from 1 up")
    return int(text)


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"is not one of {', '.join(choices)}")
        return text

    return parse


def switch(text: str) -> bool:
    return one_of(("0", "1"))(text) == "1"


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def files(text: str) -> tuple[Path, ...]:
    """Take one path, or several as a shell would."""
    names = [text] if os.path.exists(os.path.expanduser(text)) else shlex.split(text)
    for name in (name for name in names if not path(name).exists()):
        raise ValueError(f"names {name}, which does not exist")
    return tuple(map(path, names))


def packages(text: str) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", word) for word in words(text)):
        raise ValueError("may only have the names of Debian's packages")
    return words(text)


def kernel_options(text: str) -> tuple[tuple[str, str], ...]:
    found = {}
    for word in words(text):
        if not (match := re.fullmatch(r'(?:CONFIG_)?(\w+)(?:=([ymn]|-?\d\w*|"[^"]*"))?', word)):
            raise ValueError(f"has {word}; write NAME, NAME=m, NAME=n or NAME=number")
        found[f"CONFIG_{match[1]}"] = match[2] or "y"
    return tuple(found.items())


def compilers(text: str) -> tuple[str, ...]:
    if not all(re.fullmatch(r"(gcc|clang)(-\d+)?", word) for word in words(text)):
        raise ValueError("may only have gcc, clang, gcc-<version> and clang-<version>")
    return tuple(sorted(dict.fromkeys(words(text)), key=lambda word: word != "gcc"))


def read(env: Mapping[str, str], uses_kernel: bool = True) -> Settings:
    """The Makefile lists in GIVEN the variables that were on its command line."""
    given = env.get("GIVEN", "").split()
    passed_over = set(COMMON_NAMES) - set(given) | set(() if uses_kernel else FOR_A_KERNEL)

    def get(name: str, parse: Callable[[str], T], default: T) -> T:
        if not env.get(name) or name in passed_over:
            return default
        try:
            return parse(env[name])
        except ValueError as error:
            origin = "" if name in given else " (from your environment)"
            raise Error(f"{name}={env[name]}{origin} {error}") from error

    home = get("XDG_CACHE_HOME", path, Path.home() / ".cache")
    llvm = get("LLVM", str, "")
    cross = env["CROSS_COMPILE"] if "CROSS_COMPILE" in given and not llvm else CROSS
    if "/" in cross:
        cross = str(get("CROSS_COMPILE", path, ROOT)) + "/" * cross.endswith("/")
    if llvm.endswith("/"):
        llvm = f"{get('LLVM', existing, ROOT)}/"
    return Settings(
        cache=get("CACHE", path, home / "arm64-fast-refcount"),
        base=get("BASE", one_of(bases()), DEFAULT_BASE),
        base_given=bool(env.get("BASE")),
        patches=get("PATCHES", patch_folder, Settings.patches),
        kernel=get("KERNEL", existing, None),
        mirror=env.get("KERNEL_MIRROR", ""),
        busybox=get("BUSYBOX", existing, None),
        config=get("CONFIG", existing, None),
        compiler=Compiler(llvm, cross),
        compilers=get("COMPILERS", compilers, ()) or ("clang" if llvm else "gcc",),
        quick_compilers=get("QUICK_COMPILERS", compilers, ()),
        jobs=get("JOBS", count, len(os.sched_getaffinity(0))),
        cpu=get("CPU", one_of(list(CPUS.values())), CPUS["LSE"]),
        lse_only=get("LSE_ONLY", switch, False),
        part=get("PART", one_of(list(PARTS)), ""),
        out=get("OUT", path, None),
        tree=get("TREE", path, ROOT / "linux"),
        module=get("MODULE", existing, None),
        targets=get("TARGETS", existing, None),
        known=get("KNOWN", existing, None),
        files=get("FILES", files, ()),
        packages=get("PACKAGES", packages, ()),
        options=get("OPTIONS", kernel_options, ()),
        duration=get("DURATION", count, 600),
        long=get("LONG", switch, False),
        timed=get("TIMED", switch, False),
        sweep=get("SWEEP", words, ()),
        only=get("ONLY", words, ()),
        typed=tuple(f"{name}={env[name]}" for name in FOR_A_GUEST if name in given and name in env),
    )
