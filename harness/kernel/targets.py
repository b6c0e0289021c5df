# SPDX-License-Identifier: GPL-2.0
"""What the hunt tries: the lines of a targets file, and the guest that each describes."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..host import ROOT, Error
from ..settings import Settings
from .build import Kernel, build, guest_module
from .extras import with_extras
from .guest import Guest
from .module import load_and_unload, users_modules
from .scripts import repeater

RELOAD = "module"  # the name of the target that MODULE= has without TARGETS=
# The guest's clock jumps while it is idle, so its sleeps and the script's waits take no time.
NO_SLEEP = "shift=3,sleep=off"
MACHINE = (
    *("-rtc", "base=2000-01-01,clock=vm", "-seed", "1"),
    *("-drive", "if=none,id=d,driver=null-co,read-zeroes=on,size=64M"),
    *("-chardev", "null,id=c", "-audiodev", "none,id=a"),
)
APPEND = (
    # Show every warning, and end at a crash or a hang.
    "loglevel=5 kasan_multi_shot oops=panic softlockup_panic=1 watchdog_thresh=3 "
    "sysctl.kernel.hung_task_panic=1 "
    # These make a round shorter.
    "rcupdate.rcu_expedited=1 refcount_ledger_size=8M norandmaps"
)


@dataclass(frozen=True)
class Target:
    name: str
    devices: str
    once: str
    command: str


def lines_of(path: Path) -> list[tuple[int, str]]:
    """Number the lines of a user's file that are no comments."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise Error(f"{path} is not UTF-8 text") from error
    stripped = enumerate(map(str.strip, lines), 1)
    return [(number, line) for number, line in stripped if line and not line.startswith("#")]


def read_targets(path: Path) -> list[Target]:
    targets: dict[str, Target] = {}
    for number, line in lines_of(path):
        parts = [part.strip() for part in line.split("|", 3)]
        if len(parts) < 4 or not parts[3] or not re.fullmatch(r"[\w-]+", parts[0]):
            raise Error(f"{path}, line {number}: write 'name | devices | once | command'")
        if parts[0] in targets:
            raise Error(f"{path}, line {number}: there is already a target {parts[0]}")
        targets[parts[0]] = Target(*parts)
    if not targets:
        raise Error(f"{path} has no target")
    return list(targets.values())


def choose(settings: Settings) -> list[Target]:
    """Return the targets that were asked for, or none if it is the one that reload() makes."""
    path = settings.targets or (None if settings.module else ROOT / "hunt/targets")
    listed = read_targets(path) if path else []
    if unknown := set(settings.only) - ({target.name for target in listed} or {RELOAD}):
        hint = f"; with MODULE=, there is '{RELOAD}' or those of TARGETS=" * (not listed)
        raise Error(f"ONLY= names no target: {' '.join(sorted(unknown))}{hint}")
    return [target for target in listed if not settings.only or target.name in settings.only]


def reload(kernel: Kernel) -> Target:
    return Target(RELOAD, "", "", load_and_unload(users_modules(kernel)))


def modules_of(kernel: Kernel) -> list[Path]:
    """Return the kernel's own modules, and the one that applies overlays."""
    order = build(kernel).out / "modules.order"
    names = [] if kernel.start else order.read_text().split()
    own = [kernel.out / Path(name).with_suffix(".ko") for name in names]
    return [*own, guest_module(kernel, "dt_overlay")] if kernel.has("OF_OVERLAY") else own


def machine(
    kernel: Kernel, target: Target, modules: Sequence[Path], name: str, script: str, fast: bool
) -> Guest:
    """Return a target's guest, with a script to follow its set-up. A fast one needs no keyboard."""
    used = [module for module in modules if module.name in f"{target.once} {target.command}"]
    files = [repeater(kernel), ROOT / "guest/rootfs/rebind", ROOT / "guest/rootfs/hangs", *used]
    script = f"{'/hangs &' * fast}\nsleep {5 if fast else 2}\n{target.once}\n{script}"
    devices = [word for device in target.devices.split() for word in ("-device", device)]
    accel = ("-icount", NO_SLEEP if fast else "shift=3", *MACHINE, *devices)
    cpu = kernel.settings.cpu
    return with_extras(Guest(kernel, cpu, name, script, files, APPEND, 1, accel, timeout=0))


def repeat_line(command: str, options: str) -> str:
    return " ".join(["refcount_repeat.sh", *options.split(), "sh -c", shlex.quote(command)])


def guest_for(
    kernel: Kernel, target: Target, modules: Sequence[Path], name: str, options: str
) -> Guest:
    script = repeat_line(target.command, f"--wait 2 --patience 60 {options}")
    return machine(kernel, target, modules, name, script, fast=True)
