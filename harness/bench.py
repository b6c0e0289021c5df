# SPDX-License-Identifier: GPL-2.0
"""Measure stock against patched kernels. harness/report.py presents the results."""

import json
import os
import re
import statistics
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import host, judge, kernels, report, size, source
from .build import Kernel, build, guest_module
from .disassembly import functions
from .guest import COUNTED, CPUS, MULTI_THREADED, Guest, program
from .host import Error, run, say
from .log import Log
from .window import window

SYSCALLS = (
    "ifconfig lo up; mount -t securityfs none /sys/kernel/security;"
    "step lsm cat /sys/kernel/security/lsm; step syscalls /syscalls"
)
# A random address space layout moves the cost of fork by up to 4%.
APPEND = f"{Guest.append} norandmaps"
# The guest's /proc/uptime is in hundredths of a second: 10 million instructions.
TIMING = "timed() { cat /proc/uptime; fire $1; cat /proc/uptime; }; step timing timed "


def samples(text: str, column: str = "ns") -> dict[tuple[str, str, str], float]:
    """Return the cost of one round by (implementation, operation, shape), less the empty one."""
    lines = re.findall(r"(?m)^bench: (\S+) (\S+) (\S+) (\d+) (\d+) (\d+)$", text)
    if not lines:
        raise Error("the benchmark printed no results")
    raw = {(a, b, c): int(ns if column == "ns" else cy) / int(n) for a, b, c, n, ns, cy in lines}
    return {k: v - raw.get(("empty", "empty", k[2]), 0) for k, v in raw.items() if k[0] != "empty"}


def counts(text: str) -> dict[tuple[str, str, str], int]:
    measured = samples(text)
    for key, value in measured.items():
        if key[2] != "syscall" and abs(value - round(value)) > 0.1:
            raise Error(f"{' '.join(key)} took {value:.2f} instructions, which is no whole number")
    return {key: round(value) for key, value in measured.items()}


def counted(kernel: Kernel, path: str, name: str, script: str, *files: Path) -> Log:
    guest = Guest(kernel, CPUS[path], name, script, files, APPEND, 1, COUNTED, timeout=1800)
    log = guest.run().check_complete()
    judge.check_implementation(log, path, fast=kernel.patched)
    return log


def label(kernel: Kernel, implementation: str) -> str | None:
    """Name a column. The rivals of the series all come from the stock kernel."""
    if implementation == "kernel":
        return "series" if kernel.patched else "generic"
    rivals = {"unchecked": "atomic_t", "c": "plain C", "cmpxchg": "cmpxchg"}
    return None if kernel.patched else rivals[implementation]


def instructions(compiler: str) -> dict[str, Any]:
    """Return the counts by shape, operation, implementation and CPU path."""
    table: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for series in (False, True):
        apparmor = kernels.bench(compiler, series, apparmor=True)
        # Only GCC has baseline figures to compare with, and so a third and fourth build.
        plain = kernels.bench(compiler, series) if compiler == "gcc" else apparmor
        module, syscalls = guest_module(plain, "bench"), program(apparmor, "syscalls")
        for path in CPUS:
            say(f"counting instructions: {plain.name}, {path}")
            ops = counted(plain, path, "ops", "step ops insmod bench.ko fail=1", module)
            calls = counted(apparmor, path, "syscalls", SYSCALLS, syscalls)
            if "apparmor" not in calls.step("lsm"):
                raise Error(f"AppArmor is not active; see {calls.where}")
            for (impl, op, shape), n in counts(ops.step("ops") + calls.step("syscalls")).items():
                if column := label(plain, impl):
                    table[shape][op][column][path] = n
    return table


def lkdtm_timing() -> dict[str, Any]:
    """Return the instructions, in millions, of LKDTM's two timing triggers."""

    def one(job: tuple[str, str]) -> int:
        column, path = job
        trigger = "ATOMIC_TIMING" if column == "atomic_t" else "REFCOUNT_TIMING"
        kernel = kernels.bench("gcc", column == "series")
        text = counted(kernel, path, trigger, TIMING + trigger).step("timing")
        if "timing: done" not in text:
            raise Error(f"{trigger} did not finish in step:\n{text}")
        before, after = map(float, re.findall(r"(?m)^(\d+\.\d+) \d", text))
        return round((after - before) * 1000)

    jobs = [(column, path) for column in ("atomic_t", "generic", "series") for path in CPUS]
    table: dict[str, Any] = defaultdict(dict)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (column, path), millions in zip(jobs, pool.map(one, jobs), strict=True):
            table[column][path] = millions
    return table


def kvm() -> bool:
    return host.native_arm64() and os.access("/dev/kvm", os.R_OK | os.W_OK)


def times(runs: int = 5) -> dict[str, Any]:
    """Alternate the two kernels, on this machine's CPU if KVM allows it."""
    cpu, accel = ("host", ("-accel", "kvm")) if kvm() else (CPUS["LSE"], MULTI_THREADED)
    insmod = f"insmod bench.ko rounds={1_000_000 if kvm() else 20_000}"
    # These kernels cannot unload a module, so each use of it takes a boot.
    scripts = (f"step ops {insmod}; {SYSCALLS}", f"step ops {insmod} contended=1")
    smp = min(max(2, len(os.sched_getaffinity(0))), 64)
    seen: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    guests = []
    for series in (False, True):
        kernel = kernels.bench("gcc", series, apparmor=True)
        files = [guest_module(kernel, "bench"), program(kernel, "syscalls")]
        guests += [Guest(kernel, cpu, "timed", s, files, APPEND, smp, accel) for s in scripts]
    for guest in guests * runs:
        say(f"timing {guest.kernel.name} on {cpu}")
        log = guest.run().check_complete()
        path = "LSE" if "detected: LSE atomic" in log.boot else "LL/SC"
        judge.check_implementation(log, path, fast=guest.kernel.patched)
        text = log.step("ops") + (log.step("syscalls") if SYSCALLS in guest.script else "")
        for unit in ("ns", "cycles"):
            for (impl, op, shape), value in samples(text, unit).items():
                if column := label(guest.kernel, impl):
                    seen[f"{op} ({shape})"][column][unit].append(value)
    for cell in (cell for row in seen.values() for cell in row.values()):
        for unit, values in cell.items():
            spread = [statistics.median(values), min(values), max(values)]
            cell[unit] = [round(v, 2) for v in spread] if any(values) else None
    return {"emulated": not kvm(), "cpus": smp, "runs": runs, "median_min_max": seen}


def listing(kernel: Kernel) -> list[str]:
    code = functions(guest_module(kernel, "bench"), "--disassemble=kernel_inc_function")[0].code
    start = min(code)

    def relative(target: re.Match[str]) -> str:
        return target[2] if "+" not in target[2] else f"{int(target[1], 16) - start:x}"

    return [
        f"{a - start:2x}: {re.sub(r'([0-9a-f]+) <(.*)>', relative, i)}" for a, i in code.items()
    ]


def measure(compilers: list[str]) -> dict[str, Any]:
    """Return all that is counted rather than timed, but for the long mode."""
    pair = {"generic": build(kernels.bench("gcc", False)), "series": kernels.bench("gcc", True)}
    return {
        "instructions": {compiler: instructions(compiler) for compiler in compilers},
        "size": size.compare(*pair.values()),
        "window": {n: {p: window(k, cpu) for p, cpu in CPUS.items()} for n, k in pair.items()},
        "disassembly": {name: listing(kernel) for name, kernel in pair.items()},
        "versions": {
            "kernel": source.version(source.stock()),
            "qemu": run("qemu-system-aarch64", "--version").split()[3],
            **{
                c: kernels.bench(c, True, True).config["CONFIG_CC_VERSION_TEXT"].strip('"')
                for c in compilers
            },
        },
    }


def switch(name: str) -> bool:
    if host.setting(name, "0") not in ("0", "1"):
        raise Error(f"{name} must be 0 or 1")
    return host.setting(name) == "1"


def main() -> None:
    long, timed = switch("LONG"), switch("TIMED") or kvm()
    compilers = host.setting("COMPILERS", "gcc").split()
    if "gcc" not in compilers or not set(compilers) <= {"gcc", "clang"}:
        raise Error("COMPILERS must be 'gcc' or 'gcc clang'")
    out = host.path_setting("OUT", host.ROOT / "bench-results")
    out.mkdir(parents=True, exist_ok=True)
    config = host.path_setting("CONFIG", host.ROOT)
    own = [kernels.custom(config, series) for series in (False, True) if host.setting("CONFIG")]
    for kernel in own:
        kernel.configure()
    results = measure(compilers)
    if own:
        results["config_size"] = {"config": config.name, **size.totals(*own)}
    if long:
        results["lkdtm_timing"] = lkdtm_timing()
    if timed:
        results["times"] = times()
    (out / "bench.json").write_text(json.dumps(results, indent=1) + "\n")
    (out / "bench.svg").write_text(report.chart(results))
    print(report.render(results))
    say(f"wrote bench.json and bench.svg in {out}")
    if missed := report.missed(results):
        raise Error("limits missed: " + "; ".join(missed))
