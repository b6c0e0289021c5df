# SPDX-License-Identifier: GPL-2.0
"""Read and compare kernel configurations."""

import gzip
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from ..host import Error

LINE = r"(?:(CONFIG_\w+)=(.*?)|# (CONFIG_\w+) is not set)\s*$"
MEANT = r"[^#]*(CONFIG_|#\s*CONFIG_\w+\s+is\s+not\s+set)"


def options(config: str) -> dict[str, str]:
    """Parse a .config or a fragment. Later lines win."""
    lines = re.findall(rf"(?m)^{LINE}", config)
    return {name or unset: value or "n" for name, value, unset in lines}


def text_of(settings: Mapping[str, str]) -> str:
    return "".join(f"# {k} is not set\n" if v == "n" else f"{k}={v}\n" for k, v in settings.items())


def differences(wanted: Mapping[str, str], got: Mapping[str, str]) -> list[str]:
    """Name the wanted options that have another value. A string that is hidden has none."""
    return [k for k, v in wanted.items() if got.get(k, v if v.startswith('"') else "n") != v]


def check_options(wanted: Mapping[str, str], got: Mapping[str, str]) -> None:
    if dropped := [f"{k}={wanted[k]} (it is {got.get(k, 'n')})" for k in differences(wanted, got)]:
        raise Error(
            f"Kconfig dropped {', '.join(dropped)}: a dependency or the compiler rules it out"
        )


def read_users(path: Path) -> dict[str, str]:
    """Read a user's .config, or their config.gz."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            text = str(file.read())
    except UnicodeError as error:
        raise Error(f"CONFIG={path} is not UTF-8 text; if it is gzipped, name it *.gz") from error
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"cannot read CONFIG={path}: {error}") from error
    if not (found := options(text)):
        raise Error(f"CONFIG={path} is no kernel configuration: it has no CONFIG_ line in UTF-8")
    header = re.search(r"(?m)^# Linux/(\w+) .*Kernel Configuration", text)
    if header and header[1] != "arm64":
        raise Error(f"CONFIG={path} is for {header[1]}, not arm64")
    for number, line in enumerate(text.splitlines(), 1):
        if re.match(MEANT, line) and not re.match(LINE, line):
            forms = "'CONFIG_NAME=value' or '# CONFIG_NAME is not set'"
            raise Error(f"CONFIG={path}, line {number}: write {forms}, not {line!r}")
    return found


def homes(definitions: str) -> dict[str, set[str]]:
    """From lines of "file:config NAME", say which architectures define each option; "" is all."""
    found = defaultdict(set)
    for file, name in re.findall(r"(?m)^(\S+):\s*(?:menu)?config\s+(\w+)", definitions):
        found[f"CONFIG_{name}"].add("".join(re.findall(r"^arch/(\w+)/", file)))
    return found


def check_architecture(path: Path, found: Mapping[str, str], home: Mapping[str, set[str]]) -> None:
    """A defconfig has no header, but it has options that only its own architecture defines.

    A fragment for any architecture, such as kvm_guest.config, has only a few.
    """
    special = {k: home[k] for k, v in found.items() if v != "n" and "" not in home.get(k, {""})}
    foreign = [name for name, archs in special.items() if "arm64" not in archs]
    own = [name for name, archs in special.items() if archs == {"arm64"}]
    few = 0 if path.name.endswith("defconfig") else 3
    for arch, count in Counter(a for name in foreign for a in sorted(home[name])).most_common(1):
        if count > max(0.75 * len(foreign), len(own), few):
            sign = next(name for name in foreign if arch in home[name])
            raise Error(f"CONFIG={path} is for {arch}, not arm64: it sets {sign}")
