# SPDX-License-Identifier: GPL-2.0
"""make soak: Debian's stress-ng on a patched kernel, over what takes references."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..host import ROOT, Error, run, say, scratch
from ..settings import CPUS, Settings
from ..table import table
from . import judge, kernels
from .apt import Apt
from .build import Kernel, build, guest_module
from .demo import chosen_kernel
from .disassembly import TOOLS
from .guest import Guest
from .log import SPLAT, Log

# By stress-ng's names, but for the last, which is guest/rootfs/soak's own. The pthread stressor is
# left out, as it often ends in a segmentation fault on a slow machine, on mainline too.
STRESSORS = (
    *("sock", "sockpair", "sockfd", "udp", "fork", "vfork", "open", "dentry", "rename", "pipe"),
    *("unshare", "key", "mq", "inotify", "module"),
)
# stress-ng's exit codes for a lack of resources and for a missing feature.
CANNOT_RUN = (3, 4)
# A busy host can use up a stressor's time before its first round. It then gets these seconds more.
EXTRA_TIME = 30


def stress_ng(cache: Path) -> list[Path]:
    """Return the arm64 program and the libraries that it needs."""
    folder = cache / "stress-ng"
    if not folder.exists():
        say("getting stress-ng for arm64")
        with scratch(cache, "stress-ng") as work:
            root, wanted = Apt(work, "deb").unpack_with_dependencies("stress-ng"), ["stress-ng"]
            (work / "files").mkdir()
            for name in wanted:
                found = (path for path in sorted(root.rglob(name)) if path.is_file())
                file = next(path for path in found if path.read_bytes().startswith(b"\x7fELF"))
                shutil.copy(file, work / "files" / name)
                needed = re.findall(r"NEEDED +(\S+)", run(f"{TOOLS}objdump", "-p", file))
                wanted += [library for library in needed if library not in wanted]
            (work / "files").rename(folder)
    return sorted(folder.iterdir())


def files(kernel: Kernel) -> list[Path]:
    """Return what a guest needs for guest/rootfs/soak."""
    module = [guest_module(kernel, "reloadable")] if build(kernel).has("MODULE_UNLOAD") else []
    return [*stress_ng(kernel.settings.cache), ROOT / "guest/rootfs/soak", *module]


def stress(kernel: Kernel, path: str, names: Sequence[str], seconds: int, append: str = "") -> Log:
    """Run each stressor for some seconds. The log shows how far a kernel that died got."""
    script = f". /soak; soak {seconds} {' '.join(names)}"
    timeout = 600 + (3 * seconds + 60) * len(names)
    name = f"soak-{seconds}s"
    guest = Guest(kernel, path, name, script, files(kernel), append, timeout=timeout, memory=2048)
    judge.check_implementation(log := guest.run(), kernel.atomics(path), kernel.fast)
    return log


def outcome(log: Log, name: str) -> str:
    try:
        status, text = log.result(name)
    except Error:
        return "did not end"
    rounds = re.search(rf"(?m)\b{name} +(\d+) ", text)
    if not status and rounds:
        return f"pass ({rounds[1]} rounds)" if int(rounds[1]) else "no round; raise DURATION"
    return "skipped" if status in (0, *CANNOT_RUN) else f"exited with {status}"


def kernels_fault(log: Log) -> str:
    if splat := SPLAT.search(log.text):
        return f"the kernel said '{splat[0].strip()}'; see {log.where}"
    try:
        count = log.check_complete().step("failed_checks").strip()
    except Error as error:
        return str(error)
    return f"{count} refcount checks failed; see {log.where}" * (count != "0")


def runs_of(kernel: Kernel, path: str, seconds: int, append: str) -> dict[str, tuple[Log, int]]:
    """Run all stressors. Return for each the log by which to judge it, and the time that it had."""
    log = stress(kernel, path, STRESSORS, seconds, append)
    runs = dict.fromkeys(STRESSORS, (log, seconds))
    late = [name for name in STRESSORS if outcome(log, name).startswith("no round")]
    if late and not kernels_fault(log):
        say(f"{', '.join(late)} made no round; trying {EXTRA_TIME} s longer")
        seconds += EXTRA_TIME
        runs |= dict.fromkeys(late, (stress(kernel, path, late, seconds, append), seconds))
    return runs


def passing_on_mainline(kernel: Kernel, path: str, times: dict[str, int]) -> list[str]:
    """Give each stressor the same time on mainline, and return those that pass there."""
    passing = []
    for seconds in sorted(set(times.values())):
        names = [name for name in times if times[name] == seconds]
        control = stress(kernels.unpatched(kernel), path, names, seconds)
        passing += [name for name in names if outcome(control, name).startswith("pass")]
    return passing


def soak(kernel: Kernel, paths: Sequence[str], seconds: int, append: str = "") -> list[str]:
    """Print a table, and return what is wrong. The time is shared out among all runs."""
    each = max(1, round(seconds / len(paths) / len(STRESSORS)))
    columns, problems = [], []
    for path in paths:
        say(f"soaking {kernel.name} on {CPUS[path]}: {len(STRESSORS)} stressors, {each} s each")
        runs = runs_of(kernel, path, each, append)
        logs = {name: log for name, (log, _) in runs.items()}
        found = {name: outcome(log, name) for name, log in logs.items()}
        failed = [name for name, text in found.items() if text.startswith(("exited", "no round"))]
        boots = dict.fromkeys(logs.values())
        if fault := next(filter(None, map(kernels_fault, boots)), ""):
            problems.append(f"{path}: {fault}")
        elif failed:
            say(f"{', '.join(failed)} did not pass; trying the same on mainline")
            passing = passing_on_mainline(kernel, path, {name: runs[name][1] for name in failed})
            for name in failed:
                if name in passing:
                    where = logs[name].where
                    problems.append(f"{path}: {name} passes on mainline only; see {where}")
                elif found[name].startswith("exited"):
                    found[name] = "skipped: fails on mainline too"
        if not any(text.startswith("pass") for text in found.values()):
            problems.append(f"{path}: no stressor ran; see {logs[STRESSORS[0]].where}")
        columns.append(found)
    print(table(("stressor", *paths), ([n, *(c[n] for c in columns)] for n in STRESSORS)))
    return problems


def main(settings: Settings) -> None:
    kernel = chosen_kernel(settings)
    stress_ng(settings.cache)
    if problems := soak(kernel, settings.paths, settings.duration):
        raise Error("\n  ".join(["the soak failed:", *problems]))
    print("\nThe soak passed, with no warning and no failed check.")
