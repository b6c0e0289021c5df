# SPDX-License-Identifier: GPL-2.0
"""What the series does to the size of a kernel."""

import re
import sys
from typing import Any

from ..host import Error, run
from ..kernel.build import Kernel, build
from ..kernel.disassembly import TOOLS

SECTIONS = (".text", ".init.text", ".rodata", ".altinstructions", "__bug_table", ".data")


def sections(kernel: Kernel) -> dict[str, int]:
    rows = map(str.split, run(f"{TOOLS}size", "-A", kernel.out / "vmlinux").splitlines())
    return {row[0]: int(row[1]) for row in rows if row and row[0] in SECTIONS}


def totals(mainline: Kernel, series: Kernel) -> dict[str, Any]:
    images = [build(kernel).out / "vmlinux" for kernel in (mainline, series)]
    bloat = run(sys.executable, mainline.src / "scripts/bloat-o-meter", "-t", "-p", TOOLS, *images)
    if not (total := re.search(r"Total: Before=(\d+), After=(\d+)", bloat)):
        raise Error(f"bloat-o-meter gave no total for {images[1]}")
    return {
        "function_bytes": {"mainline": int(total[1]), "series": int(total[2])},
        "sections": {"mainline": sections(mainline), "series": sections(series)},
        "bloat_o_meter": bloat.splitlines(),
    }


def brief(mainline: Kernel, kernel: Kernel) -> dict[str, int]:
    found = totals(mainline, kernel)
    text = found["sections"]["series"][".text"]
    return {"functions": found["function_bytes"]["series"], ".text": text}
