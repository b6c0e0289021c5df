# SPDX-License-Identifier: GPL-2.0
"""Read and compare kernel configurations."""

import codecs
import gzip
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from .host import Error

MOST_BYTES = 16 << 20
LINE = r"(?:(CONFIG_\w+)=(.*?)|# (CONFIG_\w+) is not set)\s*$"
MEANT = r"[^#]*(CONFIG_|#\s*CONFIG_\w+\s+is\s+not\s+set)"
# A defconfig has no header, but often an option that only another architecture has.
FOREIGN = {
    "x86": r"X86\w*|IA32_EMULATION|HYPERVISOR_GUEST|MICROCODE\w*",
    "32-bit Arm": r"ARCH_MULTI_V\d\w*|AEABI|VFP|NEON|ARM_LPAE|ARM_THUMB\w*|ZBOOT_ROM_\w+",
}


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
    """Read a user's arm64 .config, as /proc/config.gz or an editor may have left it."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            data = (gzip.GzipFile(fileobj=file) if packed else file).read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"cannot read CONFIG={path}: {error}") from error
    if len(data) > MOST_BYTES:
        raise Error(f"CONFIG={path} has over {MOST_BYTES >> 20} MB, which no configuration has")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = "\n".join(data.decode("utf-16" if wide else "utf-8-sig", "replace").splitlines())
    found = options(text)
    if not found:
        raise Error(f"CONFIG={path} is no kernel configuration: it has no CONFIG_ line")
    header = re.search(r"(?m)^# Linux/(\w+) .*Kernel Configuration", text)
    if header and header[1] != "arm64":
        raise Error(f"CONFIG={path} is for {header[1]}, not arm64")
    for arch, names in FOREIGN.items():
        if not header and (sign := re.search(rf"(?m)^CONFIG_({names})=", text)):
            raise Error(f"CONFIG={path} is for {arch}, not arm64: it sets CONFIG_{sign[1]}")
    for number, line in enumerate(text.splitlines(), 1):
        if re.match(MEANT, line) and not re.match(LINE, line):
            forms = "'CONFIG_NAME=value' or '# CONFIG_NAME is not set'"
            raise Error(f"CONFIG={path}, line {number}: write {forms}, not {line!r}")
    return found
