# SPDX-License-Identifier: GPL-2.0
"""What the series does to the size of a kernel."""

import re
import sys
from typing import Any

from ..host import Error, run
from ..kernel.build import Kernel, build
from ..kernel.disassembly import TOOLS, TRAP, Function, functions

SECTIONS = (".text", ".init.text", ".rodata", ".altinstructions", "__bug_table", ".data")


def framed(function: Function) -> bool:
    """Does it set up a stack frame before its first branch?"""
    for insn in function.code.values():
        if insn.startswith("stp x29, x30"):
            return True
        if re.match(r"(b|b\.\w+|cbn?z|tbn?z|ret)( |$)", insn):
            break
    return False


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


def compare(mainline: Kernel, series: Kernel) -> dict[str, Any]:
    """Return the totals, and what the disassembly says about where they come from."""
    old, new = (functions(build(kernel).out / "vmlinux") for kernel in (mainline, series))
    trapping = [f for f in new if any(map(TRAP.match, f.code.values()))]
    if not trapping:
        raise Error(f"{series.out}/vmlinux has no refcount traps")
    old_names, new_names = ({f.name.split(".")[0] for f in fs} for fs in (old, new))
    calling = [f for f in old if any("<refcount_warn_saturate>" in i for i in f.code.values())]
    was_framed = {f.name for f in calling if framed(f)}
    lkdtm = {f.name for f in functions(series.out / "drivers/misc/lkdtm/refcount.o")}
    helpers = {f.name.split(".")[0] for f in trapping if f.name not in lkdtm}
    return {
        **totals(mainline, series),
        "sites": sum(bool(TRAP.match(i)) for f in trapping for i in f.code.values()),
        "lost_frame": sorted(f.name for f in trapping if f.name in was_framed and not framed(f)),
        "no_longer_inlined": sorted(helpers - old_names),
        "now_inlined": sorted({f.name.split(".")[0] for f in calling} - new_names),
    }
