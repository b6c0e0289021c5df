# SPDX-License-Identifier: GPL-2.0
"""Read arm64 objects with binutils."""

import re
from pathlib import Path
from typing import NamedTuple

from ..host import run

TOOLS = "aarch64-linux-gnu-"


class Function(NamedTuple):
    name: str
    code: dict[int, str]  # by address

    @property
    def traps(self) -> list[int]:
        """Return the addresses of its refcount traps."""
        return [at for at, insn in self.code.items() if re.fullmatch(r"brk #0x[67]\w{3}", insn)]


def functions(path: Path, *options: str) -> list[Function]:
    """Return every run of code with the symbol before it. Static names can repeat."""
    found: list[Function] = []
    for line in run(f"{TOOLS}objdump", "-d", "--no-show-raw-insn", *options, path).splitlines():
        if label := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            found.append(Function(label[1], {}))
        elif insn := re.match(r"\s*([0-9a-f]+):\t(.*?)\s*(?://.*)?$", line):
            found[-1].code[int(insn[1], 16)] = insn[2].replace("\t", " ")
    return found


def symbols(path: Path) -> list[tuple[str, int, int]]:
    """Return the name, address and size of each defined symbol."""
    rows = map(str.split, run(f"{TOOLS}nm", "-P", "--defined-only", path).splitlines())
    return [(r[0], int(r[2], 16), int(r[3], 16) if r[3:] else 0) for r in rows]


def alternatives(path: Path) -> dict[int, int | None]:
    """Map each site in an object's .text to its replacement there, or to None for a callback."""
    table = run(f"{TOOLS}objdump", "-r", "-j", ".altinstructions", path)
    found = re.findall(r"R_AARCH64_PREL32 +(\S+?)(?:\+0x(\w+))?\n", table)
    return {
        int(site or "0", 16): int(new, 16) if source == ".text" else None
        for (section, site), (source, new) in zip(found[::2], found[1::2], strict=True)
        if section == ".text"
    }
