# SPDX-License-Identifier: GPL-2.0
"""Measure mainline against the series. report.py presents the results; limits.py judges them."""

import json
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .. import compiler, host
from ..compiler import Compiler
from ..host import Error, run, say
from ..kernel import judge, kernels, source
from ..kernel.build import Kernel, build, guest_module, prepare
from ..kernel.demo import chosen_kernel
from ..kernel.guest import COUNTED, MULTI_THREADED, Guest, boot, program, qemu
from ..settings import CPUS, Settings
from . import formats, limits, objects, report, size, window
from .limits import Results

SYSCALLS = "ifconfig lo up; step syscalls /syscalls"
# A random address space layout moves the cost of fork by up to 4%.
APPEND = "norandmaps"
# The guest's /proc/uptime is in hundredths of a second: 10 million instructions.
TIMING = "timed() {{ cat /proc/uptime; fire $1; cat /proc/uptime; }}; step {0} timed {0}"
# The JSON's name for each implementation that is taken from a side.
COLUMNS = {
    "mainline": {"kernel": "mainline", "unchecked": "atomic_t", "cmpxchg": "cmpxchg"},
    "off": {"kernel": "plain C"},
    "core": {"kernel": "core"},
    "series": {"kernel": "series"},
    "unchecked": {"kernel": "no checks"},
    "lse-only": {"kernel": "LSE only", "unchecked": "atomic_t, LSE only"},
}


def nested() -> dict[str, Any]:
    return defaultdict(nested)


def samples(text: str) -> dict[tuple[str, str, str], float]:
    """Return the cost of one round by (implementation, operation, shape)."""
    lines = re.findall(r"(?m)^bench: (\S+) (\S+) (\S+) (\d+) (-?\d+)$", text)
    if not lines:
        raise Error("the benchmark printed no results")
    return {(a, b, c): int(ns) / int(rounds) for a, b, c, rounds, ns in lines}


def counts(text: str) -> dict[tuple[str, str, str], int]:
    measured = samples(text)
    for key, value in measured.items():
        if key[2] != "syscall" and abs(value - round(value)) > 0.1:
            raise Error(f"{' '.join(key)} took {value:.2f} instructions, which is no whole number")
    return {key: round(value) for key, value in measured.items()}


def counted(kernel: Kernel, path: str, step: str, script: str, *files: Path) -> str:
    """Return the output of a script's one step, in a guest whose clock counts instructions."""
    options = {"append": APPEND, "smp": 1, "accel": COUNTED, "timeout": 1800}
    return boot(kernel, path, step, script, *files, **options).step(step)


def one_compiler(settings: Settings, tools: Compiler, sides: Sequence[str]) -> dict[str, Any]:
    """Build a kernel for each of the sides. Without its own, "off" is a module in the series'."""
    found = nested()
    side = {name: kernels.bench(settings, tools, name) for name in kernels.SIDES}
    for name in (name for name in side if name in (*sides, "off")):
        kernel = build(side[name if name in sides else "series"])
        maker = kernel if name in sides else prepare(side[name])
        column, checked = COLUMNS[name]["kernel"], name != "unchecked"
        for path in ["LSE"] if name == "lse-only" else CPUS:
            say(f"counting instructions: {maker.name}, {path}")
            script = f"step ops insmod bench.ko fail={checked:d}"
            text = counted(kernel, path, "ops", script, guest_module(maker, "bench"))
            if name in sides:
                text += counted(kernel, path, "syscalls", SYSCALLS, program(kernel, "syscalls"))
            for (impl, op, shape), n in counts(text).items():
                if impl in COLUMNS[name]:
                    found["instructions"][shape][op][COLUMNS[name][impl]][path] = n
            if checked:
                for case, n in window.lengths(kernel, guest_module(maker, "window"), path).items():
                    found["windows"][case][column][path] = n
        if name in sides:
            found["sizes"][column] = size.brief(side["mainline"], kernel)
    return found


def lkdtm_timing(
    settings: Settings, tools: Compiler, columns: Sequence[str] = ("atomic_t", "mainline", "series")
) -> dict[str, Any]:
    """Return the instructions, in millions, of LKDTM's two timing triggers."""
    # Two threads must not check out one tree.
    built = {side: build(kernels.bench(settings, tools, side)) for side in ("mainline", "series")}

    def one(job: tuple[str, str]) -> int:
        column, path = job
        trigger = "ATOMIC_TIMING" if column == "atomic_t" else "REFCOUNT_TIMING"
        kernel = built["series" if column == "series" else "mainline"]
        text = counted(kernel, path, trigger, TIMING.format(trigger))
        if "timing: done" not in text:
            raise Error(f"{trigger} did not finish in step:\n{text}")
        before, after = map(float, re.findall(r"(?m)^(\d+\.\d+) \d", text))
        return round((after - before) * 1000)

    jobs = [(column, path) for column in columns for path in CPUS]
    table = nested()
    with ThreadPoolExecutor(settings.jobs) as pool:
        for (column, path), millions in zip(jobs, pool.map(one, jobs), strict=True):
            table[column][path] = millions
    return table


def kvm() -> bool:
    return host.native_arm64() and os.access("/dev/kvm", os.R_OK | os.W_OK)


def times(settings: Settings, tools: Compiler, runs: int = 5) -> dict[str, Any]:
    """Alternate the two kernels, on this machine's CPU if KVM allows it."""
    cpu, accel = ("host", ("-accel", "kvm")) if kvm() else (CPUS["LSE"], MULTI_THREADED)
    insmod = f"insmod bench.ko rounds={1_000_000 if kvm() else 20_000}"
    # These kernels cannot unload a module, so each use of it takes a boot.
    scripts = (f"step ops {insmod}; {SYSCALLS}", f"step ops {insmod} contended=1")
    smp = min(max(2, len(os.sched_getaffinity(0))), 64)
    seen, guests = nested(), []
    for side in ("mainline", "series"):
        kernel = build(kernels.bench(settings, tools, side))
        files = [guest_module(kernel, "bench"), program(kernel, "syscalls")]
        guests += [Guest(kernel, cpu, "timed", s, files, APPEND, smp, accel) for s in scripts]
    for guest in guests * runs:
        say(f"timing {guest.kernel.name} on {cpu}")
        log = guest.run().check_complete()
        judge.check_implementation(log, log.atomics, fast=guest.kernel.patched)
        text = log.step("ops") + (log.step("syscalls") if SYSCALLS in guest.script else "")
        for (impl, op, shape), value in samples(text).items():
            if column := COLUMNS["series" if guest.kernel.patched else "mainline"].get(impl):
                seen[f"{op} ({shape})"][column].setdefault("ns", []).append(value)
    for cell in (cell for row in seen.values() for cell in row.values()):
        cell["ns"] = [round(f(cell["ns"]), 2) for f in (statistics.median, min, max)]
    return {"emulated": not kvm(), "cpus": smp, "runs": runs, "median_min_max": seen}


def measure(settings: Settings, whole: dict[str, Compiler], quick: dict[str, Compiler]) -> Results:
    """Return all that is counted rather than timed, but for the long mode."""
    results = nested()
    for n, (name, tools) in enumerate(whole.items()):
        sides = ("mainline", "series", "unchecked") if n else tuple(kernels.SIDES)
        for key, value in one_compiler(settings, tools, sides).items():
            results[key][name] = value
    for name, tools in quick.items():
        say(f"counting instructions without a kernel: {name}")
        results["instructions"][name] = objects.instructions(settings, tools)
    first = next(iter(whole.values()))
    mainline, series = (kernels.bench(settings, first, side) for side in ("mainline", "series"))
    return {
        "format": formats.FORMAT,
        **results,
        "size": size.totals(mainline, series),
        "versions": {
            "kernel": source.version(settings),
            "qemu": run(qemu(), "--version").split()[3],
            **{name: tools.version for name, tools in (whole | quick).items()},
        },
    }


def config_size(config: Path, mainline: Kernel, patched: Kernel) -> dict[str, Any]:
    column = "LSE only" if "lse-only" in patched.fragments else "series"
    return {"config": config.name, "column": column, **size.totals(mainline, patched)}


def toolchains(settings: Settings, words: Sequence[str]) -> dict[str, Compiler]:
    found = {w: compiler.named(w, settings.compiler, settings.cache) for w in words}
    for tools in found.values():
        compiler.check(tools)
    return found


def main(settings: Settings) -> None:
    qemu()
    chosen = toolchains(settings, settings.compilers)
    quick = toolchains(settings, [w for w in settings.quick_compilers if w not in chosen])
    first = next(iter(chosen.values()))
    kernels.bench(settings, first, "lse-only").configure()  # A base may lack that part.
    out = settings.out or host.ROOT / "bench-results"
    out.mkdir(parents=True, exist_ok=True)
    own = [kernels.unpatched(mine := chosen_kernel(settings)), mine] if settings.config else []
    results = measure(settings, chosen, quick)
    results["second_frees"] = window.second_frees(kernels.bench(settings, first, "series"))
    if settings.config:
        results["config_size"] = config_size(settings.config, *own)
    if settings.long:
        results["lkdtm_timings"] = {next(iter(chosen)): lkdtm_timing(settings, first)}
    if settings.timed or kvm():
        results["times"] = times(settings, first)
    (out / "bench.json").write_text(json.dumps(results, indent=1) + "\n")
    results = formats.load(out / "bench.json")
    (out / "bench.svg").write_text(report.chart(results))
    print(report.render(results))
    say(f"wrote bench.json and bench.svg in {out}")
    if missed := limits.missed(results):
        raise Error("limits missed:\n  " + "\n  ".join(missed))
