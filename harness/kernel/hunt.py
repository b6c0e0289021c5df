# SPDX-License-Identifier: GPL-2.0
"""make hunt: fail each allocation of each target in turn, and see what the ledger says."""

import json
import re
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..host import ROOT, Error, say
from ..settings import Settings
from ..table import table
from . import kernels
from .build import Kernel, build, guest_module
from .busybox import busybox
from .demo import blame, chosen_kernel, load_and_unload, repeater, users_modules
from .guest import Guest, Hung
from .log import CRASH

MAX_BOOTS = 40  # for a target
SILENCE = 30  # seconds without progress that make a hang
# The guest's clock jumps while it is idle, so its sleeps and the script's waits take no time.
NO_SLEEP = ("-icount", "shift=3,sleep=off")
BACKENDS = (
    *("-drive", "if=none,id=d,driver=null-co,read-zeroes=on,size=64M"),
    *("-chardev", "null,id=c", "-audiodev", "none,id=a"),
)
# The last three make a round shorter.
APPEND = "loglevel=4 oops=panic rcupdate.rcu_expedited=1 refcount_ledger_size=8M norandmaps"
PROGRESS = re.compile(r"refcount_repeat: allocation (\d+) of")
Finding = dict[str, Any]  # as refcount_blame.py --json gives it


@dataclass(frozen=True)
class Target:
    name: str
    devices: str
    once: str
    command: str


@dataclass
class Outcome:
    target: str
    allocations: int = 0
    seconds: int = 0
    stops: list[str] = field(default_factory=list)  # what ended a boot early
    problems: list[str] = field(default_factory=list)  # why the target was not hunted in full
    logs: list[str] = field(default_factory=list)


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


def guest_for(
    kernel: Kernel, target: Target, modules: Sequence[Path], name: str, options: str
) -> Guest:
    used = [module for module in modules if module.name in f"{target.once} {target.command}"]
    files = [repeater(kernel), ROOT / "guest/rootfs/rebind", *used]
    script = f"""
        sleep 5; {target.once or ":"}
        refcount_repeat.sh --wait 2 --patience 60 {options} sh -c {shlex.quote(target.command)}
    """
    devices = [word for device in target.devices.split() for word in ("-device", device)]
    cpu, machine = kernel.settings.cpu, (*NO_SLEEP, *BACKENDS, *devices)
    return Guest(kernel, cpu, name, script, files, APPEND, smp=1, accel=machine, timeout=3600)


def watchdog(log: Path) -> Callable[[int], None]:
    """A kernel that waits for a count goes on printing, so only the script's lines are progress."""
    lines, since, looked = 0, time.monotonic(), 0.0

    def watch(pid: int) -> None:
        nonlocal lines, since, looked
        if (now := time.monotonic()) - looked < 1:
            return
        text, looked = log.read_bytes(), now
        if text.count(b"refcount_repeat: ") != lines:
            lines, since = text.count(b"refcount_repeat: "), now
        if now - since > SILENCE or text.count(b"to become free") > 3:
            raise TimeoutError("it makes no progress")

    return watch


def hunt(kernel: Kernel, target: Target, modules: Sequence[Path]) -> Outcome:
    outcome, start, number = Outcome(target.name), time.monotonic(), 0
    for boot in range(MAX_BOOTS):
        options = f"--faults --from {number + 1}"
        guest = guest_for(kernel, target, modules, f"hunt-{target.name}-{boot}", options)
        try:
            text, stop = guest.run(watchdog(guest.log_path)).text, "it left the machine changed"
        except Error as error:
            text, stop = guest.read_log().text, "hung" if isinstance(error, Hung) else str(error)
        outcome.logs.append(str(guest.log_path))
        if done := re.search(r"refcount_repeat: done: (\d+)", text):
            number = int(done[1])
            outcome.problems += dict.fromkeys(re.findall(r"refcount_repeat: error: (.*)", text))
            break
        stop = crash[0].strip() if (crash := CRASH.search(text)) else stop
        if not (reached := PROGRESS.findall(text)):
            said = re.search(r"refcount_repeat: error: (.*)", text)
            outcome.problems.append(f"it did not start: {said[1] if said else stop}")
            break
        number = int(reached[-1])
        outcome.stops.append(f"allocation {number}: {stop}")
    else:
        outcome.problems.append(f"gave up after {MAX_BOOTS} boots")
    outcome.allocations, outcome.seconds = number, round(time.monotonic() - start)
    say(f"{target.name}: {number} allocations, {len(outcome.stops)} stops, {outcome.seconds} s")
    return outcome


def identity(finding: Finding) -> str:
    """Name a bug by the frame that should have cancelled it, or else by its innermost frames."""
    names = finding["suspect"]
    at = names.index(finding["frame"]) if finding["faults"] and finding["frame"] else None
    return "<".join(names[:6] if at is None else names[at : at + 2])


def collect(kernel: Kernel, outcomes: Sequence[Outcome]) -> dict[str, Finding]:
    bugs: dict[str, Finding] = {}
    for outcome in outcomes:
        for finding in json.loads(blame(kernel, "--json", *outcome.logs))["findings"]:
            bug = bugs.setdefault(identity(finding), finding | {"targets": []})
            bug["targets"] = list(dict.fromkeys([*bug["targets"], outcome.target]))
    return bugs


def report(outcomes: Sequence[Outcome], bugs: dict[str, Finding], known: set[str]) -> None:
    rows = ((o.target, o.allocations, len(o.stops), o.seconds) for o in outcomes)
    print(table(("target", "allocations", "stops", "seconds"), rows), end="\n\n")
    for outcome in outcomes:
        for note in (*outcome.stops, *outcome.problems):
            print(f"{outcome.target}: {note}")
    for name, bug in ((name, bug) for name, bug in bugs.items() if name not in known):
        print(f"\n{name}\n  {bug['title']}\n  reference: {' < '.join(bug['suspect'][:10])}")
        for fault in bug["faults"][:1]:
            frames = (frame.partition("+")[0] for frame in fault["frames"][:10])
            print(f"  after failing: {' < '.join(frames)}\n  repeat: {fault['repeat']}")
    found = (
        (name, bug["state"], " ".join(bug["targets"][:3]), "known" if name in known else "NEW")
        for name, bug in bugs.items()
    )
    print(f"\n{table(('finding', 'fact', 'targets', ''), found)}" if bugs else "\nNo finding.")


def hunt_all(kernel: Kernel, targets: Sequence[Target], modules: Sequence[Path]) -> list[Outcome]:
    # If this is interrupted, map() cancels the targets that have not begun.
    with ThreadPoolExecutor(kernel.settings.jobs) as pool:
        return list(pool.map(lambda target: hunt(kernel, target, modules), targets))


def conclude(kernel: Kernel, outcomes: Sequence[Outcome], known: set[str], path: Path) -> None:
    bugs = collect(kernel, outcomes)
    report(outcomes, bugs, known)
    result = {"format": 1, "targets": list(map(asdict, outcomes)), "findings": bugs}
    path.write_text(json.dumps(result, indent=1))
    print(f"\nEach finding's stacks are in {path}, and the logs in {kernel.out}/logs.")
    if new := bugs.keys() - known:
        raise Error(f"{len(new)} findings are not in {kernel.settings.known}")
    if stuck := [outcome.target for outcome in outcomes if outcome.problems]:
        raise Error(f"these targets were not hunted in full: {' '.join(stuck)}")


def modules_of(kernel: Kernel) -> list[Path]:
    """Return the kernel's own modules, and the one that applies overlays."""
    order = build(kernel).out / "modules.order"
    names = [] if kernel.start else order.read_text().split()
    own = [kernel.out / Path(name).with_suffix(".ko") for name in names]
    return [*own, guest_module(kernel, "dt_overlay")] if kernel.has("OF_OVERLAY") else own


def main(settings: Settings) -> None:
    reload_only = settings.module and not settings.targets
    targets = [] if reload_only else read_targets(settings.targets or ROOT / "hunt/targets")
    if unknown := set(settings.only) - {target.name for target in targets}:
        hint = "; with MODULE=, the targets come from TARGETS=" * bool(reload_only)
        raise Error(f"ONLY= names no target: {' '.join(sorted(unknown))}{hint}")
    targets = [target for target in targets if not settings.only or target.name in settings.only]
    known = {line.split()[0] for _, line in lines_of(settings.known)}
    kernel = chosen_kernel(settings, kernels.hunt(settings))
    (out := settings.out or kernel.out).mkdir(parents=True, exist_ok=True)
    busybox(kernel)
    users = users_modules(kernel, settings.module) if settings.module else []
    targets = targets or [Target("module", "", "", load_and_unload(users))]
    outcomes = hunt_all(kernel, targets, [*modules_of(kernel), *users])
    conclude(kernel, outcomes, known, out / "hunt.json")
