# SPDX-License-Identifier: GPL-2.0
"""Count the operations' instructions with no kernel: refcount-bench under qemu-user."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import host
from ..compiler import Compiler
from ..host import run
from ..kernel.disassembly import symbols
from ..settings import CPUS, Settings
from . import hwbench
from .report import HEADLINE


def executed(program: Path, cpu: str, *args: str) -> dict[tuple[str, ...], int]:
    """Count the kernel's instructions in one round, by operation, shape and candidate."""
    host.need("qemu-aarch64")
    table, log = symbols(program), program.with_suffix(".log")
    at = {name: address for name, address, _ in table}
    resets = {address for name, address, _ in table if name == "reset"}
    span = f"{at['__start_kernel_text']:#x}..{at['__stop_kernel_text']:#x}"
    step = "-one-insn-per-tb" if "-one-insn-per-tb" in run("qemu-aarch64", "-h") else "-singlestep"
    options = ("-cpu", cpu, step, "-d", "exec,nochain", "-dfilter", span, "-D", log)
    names = run("qemu-aarch64", *options, program, "--check", *args).splitlines()
    runs: list[int] = []
    for pc in re.findall(r"(?m)^Trace .*?/(\w+)/", log.read_text()):
        runs += [0] * (int(pc, 16) in resets)
        runs[-1] += 1
    rounds = zip(names, runs[::2], runs[1::2], strict=True)
    return {tuple(name.split("\t")): three - two for name, two, three in rounds}


def instructions(settings: Settings, tools: Compiler) -> dict[str, Any]:
    """Return the counts by shape, operation, column and CPU path, as a kernel would give them."""
    program = settings.cache / settings.base / "build" / f"objects-{tools.name}" / hwbench.NAME
    hwbench.link(replace(settings, compiler=tools), program)
    table: dict[str, Any] = {}
    for path, cpu in CPUS.items():
        found = executed(program, cpu)
        for (op, shape, column), total in found.items():
            # The last put takes the spinlock, for which there is only a stand-in.
            if column in HEADLINE and op not in ("empty", "lockref_put_or_lock_last"):
                pair = op.endswith("get_put")
                row = table.setdefault("pair" if pair else shape, {}).setdefault(op, {})
                row.setdefault(column, {})[path] = total - found["empty", shape, column] + pair
    return table
