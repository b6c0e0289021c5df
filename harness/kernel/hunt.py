# SPDX-License-Identifier: GPL-2.0
"""make hunt: fail each allocation of each target in turn, and see what goes wrong."""

import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ..host import ROOT, Error, say
from ..settings import Settings
from ..table import table
from . import extras, findings, kernels, probes
from .build import Kernel
from .busybox import busybox
from .demo import chosen_kernel
from .findings import Finding
from .guest import Guest, Hung
from .scripts import blame
from .splats import splats
from .targets import Target, choose, guest_for, lines_of, modules_of, reload, repeat_line

MAX_BOOTS = 100  # for a target
# The guest looks for hangs itself. If it cannot, it gets so many seconds without progress: of the
# emulator's own time, so that a busy host makes no hang, and of any time.
SILENCE, IDLE_SILENCE = 90, 900
PROGRESS = re.compile(r"refcount_repeat: allocation (\d+) of")


@dataclass
class Outcome:
    target: str
    allocations: int = 0
    seconds: int = 0
    stops: list[str] = field(default_factory=list)  # what ended a boot early
    problems: list[str] = field(default_factory=list)  # why the target was not hunted in full
    logs: list[str] = field(default_factory=list)
    command: str = ""
    drivers: dict[str, list[int]] = field(default_factory=dict)  # see probes.results()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def watchdog(log: Path) -> Callable[[int], None]:
    """A kernel that waits for a count goes on printing, so only the script's lines are progress."""
    lines, since, used, looked = 0, time.monotonic(), 0.0, 0.0

    def watch(pid: int) -> None:
        nonlocal lines, since, used, looked
        if (now := time.monotonic()) - looked < 1:
            return
        text, looked = log.read_bytes(), now
        if text.count(b"refcount_repeat: ") != lines:
            lines, since, used = text.count(b"refcount_repeat: "), now, cpu_seconds(pid)
        if b"@@ stuck" in text or b"@@ end" in text:
            raise TimeoutError("it has only to shut down")
        if cpu_seconds(pid) - used > SILENCE or now - since > IDLE_SILENCE:
            with log.open("a") as file:
                file.write("\n@@ silent\n")
            raise TimeoutError("it makes no progress")

    return watch


def run(guest: Guest) -> str:
    """Return the log of a guest, however it ended."""
    try:
        return guest.run(watchdog(guest.log_path)).text
    except Hung:
        return guest.read_log().text


def why_it_stopped(text: str) -> tuple[str, bool]:
    """Also say whether the next boot can go on from there."""
    fatal = [splat for splat in splats(text) if splat.kind not in ("warning", "kasan")]
    if fatal:
        return fatal[-1].title, True
    errors = re.findall(r"refcount_repeat: error: (.*?)(?:\. Reboot, .*)?$", text, re.M)
    return (errors or ["the guest ended, and did not say why"])[-1], "Reboot, and go on" in text


def hunt(kernel: Kernel, target: Target, modules: Sequence[Path]) -> Outcome:
    outcome, start = Outcome(target.name, command=target.command), time.monotonic()
    for boot in range(MAX_BOOTS):
        options = f"--faults --from {outcome.allocations + 1}"
        guest = guest_for(kernel, target, modules, f"hunt-{target.name}-{boot}", options)
        outcome.logs.append(log := str(guest.log_path))
        try:
            text = run(guest)
        except Error as error:
            outcome.problems.append(str(error))
            break
        if (done := re.search(r"refcount_repeat: done: (\d+)", text)) and "repeat: end " in text:
            outcome.allocations = int(done[1])
            errors = re.findall(r"refcount_repeat: error: (.*)", text)
            doubts = json.loads(blame(kernel, "--json", log))["problems"]
            outcome.problems += dict.fromkeys([*errors, *doubts])
            break
        stop, resume = why_it_stopped(text)
        if not (reached := PROGRESS.findall(text)):
            outcome.problems.append(f"it did not start: {stop}; see {log}")
            break
        outcome.allocations = int(reached[-1])
        if not resume:
            outcome.problems.append(f"allocation {outcome.allocations}: {stop}; see {log}")
            break
        outcome.stops.append(f"allocation {outcome.allocations}: {stop}")
    else:
        outcome.problems.append(f"gave up after {MAX_BOOTS} boots")
    if kernel.settings.module and not outcome.problems:
        text = run(guest := probes.guest_for(kernel, target, modules))
        outcome.drivers = probes.results(text)
        if "@@ end" not in text:
            outcome.problems.append(f"cannot tell if its drivers probe; see {guest.log_path}")
    outcome.seconds = round(time.monotonic() - start)
    counts = f"{outcome.allocations} allocations, {len(outcome.stops)} reboots"
    say(f"{target.name}: {counts}, {outcome.seconds} s")
    return outcome


def hunt_all(kernel: Kernel, targets: Sequence[Target], modules: Sequence[Path]) -> list[Outcome]:
    # The threads share this.
    extras.archive(kernel)
    # If this is interrupted, map() cancels the targets that have not begun.
    with ThreadPoolExecutor(kernel.settings.jobs) as pool:
        return list(pool.map(lambda target: hunt(kernel, target, modules), targets))


def collect(kernel: Kernel, outcomes: Sequence[Outcome]) -> dict[str, Finding]:
    """Return the findings of every kind by name, each as its first target showed it."""
    bugs: dict[str, Finding] = {}
    for outcome in outcomes:
        found = list(findings.of_the_ledger(kernel, outcome.logs))
        failed = any(finding["state"] == "failed" for _, finding in found)
        found += findings.of_the_console(kernel, outcome.logs, outcome.command, failed).items()
        # make would expand a dollar.
        words = (word.replace("$", "$$") for word in kernel.settings.typed)
        shell = shlex.join(["make", "shell", *words, f"ONLY={outcome.target}"])
        again = {"targets": [], "shell": shell, "repeat": repeat_line(outcome.command, "")}
        for name, finding in found:
            # Outside a module, an allocation's innermost frames do not say whose error path it is.
            cause = [frame for fault in finding["faults"] for frame in fault["frames"]]
            if finding["what"] == "broken" and not any("[" in frame for frame in cause):
                name = f"broken:{outcome.target}"
            bug = bugs.setdefault(name, finding | again)
            bug["targets"] = list(dict.fromkeys([*bug["targets"], outcome.target]))
    return bugs | probes.unprobed({outcome.target: outcome.drivers for outcome in outcomes})


def report(outcomes: Sequence[Outcome], bugs: dict[str, Finding], known: set[str]) -> None:
    rows = ((o.target, o.allocations, len(o.stops), o.seconds) for o in outcomes)
    print(table(("target", "allocations", "reboots", "seconds"), rows), end="\n\n")
    for outcome in outcomes:
        for note in (*outcome.stops, *outcome.problems):
            print(f"{outcome.target}: {note}")
    for name in (name for name in bugs if name not in known):
        print(f"\n{findings.describe(name, bugs[name])}")
    found = (
        ("known" if name in known else "NEW", bug["what"], " ".join(bug["targets"][:3]), name)
        for name, bug in bugs.items()
    )
    if bugs:
        print(f"\n{table(('', 'what', 'targets', 'name'), found)}")
    else:
        print("\nNo verdict." if any(o.problems for o in outcomes) else "\nNo finding.")


def conclude(kernel: Kernel, outcomes: Sequence[Outcome], known: set[str], path: Path) -> None:
    """Write hunt.json, with the logs in a folder beside it, and fail unless all is well."""
    (logs := path.with_name("logs")).mkdir(exist_ok=True)
    if not logs.samefile(kernel.out / "logs"):
        outcomes = [replace(o, logs=[str(shutil.copy(f, logs)) for f in o.logs]) for o in outcomes]
    bugs = collect(kernel, outcomes)
    report(outcomes, bugs, known)
    result = {"format": 1, "targets": list(map(asdict, outcomes)), "findings": bugs}
    path.write_text(json.dumps(result, indent=1))
    print(f"\nEach finding's stacks are in {path}, and the logs in {logs}.", flush=True)
    if new := bugs.keys() - known:
        raise Error(f"{len(new)} findings are not in hunt/known or KNOWN=")
    if stuck := [outcome.target for outcome in outcomes if outcome.problems]:
        raise Error(f"these targets were not hunted in full: {' '.join(stuck)}")


def known_names(settings: Settings) -> set[str]:
    files = filter(None, (ROOT / "hunt/known", settings.known))
    return {line.split()[0] for file in files for _, line in lines_of(file)}


def main(settings: Settings) -> None:
    targets, known = choose(settings), known_names(settings)
    kernel = chosen_kernel(settings, kernels.hunt(settings))
    (out := settings.out or kernel.out).mkdir(parents=True, exist_ok=True)
    extras.check(settings)
    busybox(kernel)
    modules = modules_of(kernel) if targets else []
    outcomes = hunt_all(kernel, targets or [reload(kernel)], modules)
    conclude(kernel, outcomes, known, out / "hunt.json")
