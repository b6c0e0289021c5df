# SPDX-License-Identifier: GPL-2.0
"""The window between a bad store and its saturation: how long it is, and what gets through."""

import os
import re
from pathlib import Path
from typing import Any

from ..host import Error
from ..kernel import source
from ..kernel.build import Kernel, build, module_sources, modules
from ..kernel.debugger import Debugger, debug
from ..kernel.guest import COUNTED, Guest, boot
from ..kernel.judge import SATURATED
from ..settings import CPUS

MARK = 0x77696E64  # see guest/modules/window/window.c


def steps_to_saturation(debugger: Debugger, counter: int) -> int:
    """The counter goes from MARK to its start, then to a bad value, then to saturation."""
    changes = [(0, MARK)]
    for step in range(10_000):
        debugger.ask("s")
        if (value := debugger.word(counter)) != changes[-1][1]:
            changes.append((step, value))
        if value == SATURATED:
            break
    if len(changes) != 4 or value != SATURATED:
        raise Error(f"expected one bad store and then saturation, not {changes}")
    return changes[3][0] - changes[2][0]


def lengths(kernel: Kernel, module: Path, path: str) -> dict[str, int]:
    """Single-step each case of guest/modules/window. A count includes the store that saturates."""
    script = "step window insmod window.ko"
    guest = Guest(kernel, path, "window", script, [module], smp=1, accel=COUNTED)
    found = []
    with debug(guest) as debugger:
        while debugger.run_to(debugger.address["refcount_dec_if_one"]):
            if debugger.word(counter := debugger.register(0)) == MARK:
                found.append(steps_to_saturation(debugger, counter))
            else:
                debugger.ask("s")
    names = re.findall(r"(?m)^window: case (.*)", guest.read_log().check_complete().step("window"))
    return dict(zip(names, found, strict=True))


def second_frees(kernel: Kernel) -> dict[str, Any] | None:
    """Race a put against an increment from 0, if the host has the two CPUs that it takes."""
    if len(os.sched_getaffinity(0)) < 2:
        return None
    files = module_sources("race")
    header = source.tree(kernel.settings, "mainline") / "include/linux/refcount.h"
    files |= dict.fromkeys(("mainline.c", "series.c"), files["side.c"])
    module = modules(
        build(kernel), "race", files | {"unpatched/linux/refcount.h": header.read_bytes()}
    )
    result: dict[str, Any] = {}
    for path in CPUS:
        log = boot(kernel, path, "race", "step race insmod race.ko", *module, smp=2, pinned=True)
        text = log.step("race")
        for side, put, frees, rounds in re.findall(r"(?m)^race: (\S+) (\S+) (\d+) (\d+)$", text):
            result.setdefault(put, {}).setdefault(side, {})[path] = int(frees)
            result[put].setdefault("rounds", {})[path] = int(rounds)
    if not result:
        raise Error("the race printed no results")
    return result
