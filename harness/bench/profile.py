# SPDX-License-Identifier: GPL-2.0
"""Where a system call runs more instructions with the series than with no checks at all."""

import re
from collections import Counter

from ..host import Error
from ..kernel.build import Kernel
from ..kernel.debugger import PC, debug
from ..kernel.disassembly import functions
from ..kernel.guest import COUNTED, Guest, program
from ..settings import CPUS

WORKLOADS = ("unix", "udp")  # in the order in which "syscalls --mark" runs them
# An instruction's cause, by what it is. Any other is a copy, a constant or a plain branch.
CAUSES = {
    "check": r"adds|subs|ccm[pn]|cm[pn]|tst|b\.\w+|[ct]bn?z|cset",
    "frame or spill": r"(ld|st)(p|r|ur)[bh]?|paciasp|autiasp",
    "call": r"bl|ret",
}
OTHER = "copy or jump"


def steps(kernel: Kernel) -> dict[str, Counter[tuple[str, str]]]:
    """Single-step one round of each workload with LSE. Count by function and cause."""
    script = "ifconfig lo up; step marks /syscalls --mark"
    files, append = [program(kernel, "syscalls")], f"{Guest.append} norandmaps"
    guest = Guest(kernel, CPUS["LSE"], "profile", script, files, append, 1, COUNTED)
    code = {
        at: (f.name, insn) for f in functions(kernel.out / "vmlinux") for at, insn in f.code.items()
    }
    found = {}
    with debug(guest) as debugger:
        mark = debugger.address["__arm64_sys_getpriority"]
        for name in WORKLOADS:
            if not debugger.run_to(mark):
                raise Error(f"the {name} workload did not start; see {guest.log_path}")
            found[name] = Counter[tuple[str, str]]()
            while debugger.ask("s") and (at := debugger.register(PC)) != mark:
                if at in code:
                    function, insn = code[at]
                    causes = (
                        c for c, words in CAUSES.items() if re.fullmatch(words, insn.split()[0])
                    )
                    found[name][function.split(".")[0], next(causes, OTHER)] += 1
            debugger.ask("s")
    return found


def compare(series: Kernel, unchecked: Kernel) -> dict[str, dict[str, dict[str, int]]]:
    """Return the series' extra instructions by workload, function and cause."""
    ours, theirs = steps(series), steps(unchecked)
    table: dict[str, dict[str, dict[str, int]]] = {name: {} for name in WORKLOADS}
    for name, rows in table.items():
        ours[name].subtract(theirs[name])
        for (function, cause), extra in sorted(ours[name].items()):
            if extra:
                rows.setdefault(function, {})[cause] = extra
    return table
