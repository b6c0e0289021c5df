# SPDX-License-Identifier: GPL-2.0
"""Run the KUnit suites and the LKDTM triggers, and judge them."""

import re
import subprocess
import sys

from harness.kernel import judge
from harness.kernel.build import build
from harness.kernel.guest import Guest
from harness.kernel.log import SPLAT

from .common import TRACING

SUITES = ("refcount_kunit", "refcount_race_kunit", "lockref_kunit", "lockref_bound_kunit")
KUNIT = "kunit.enable=1"


def suites_guest(kernel, cpu, script="", append="", *files):
    """Run all the KUnit suites, then LKDTM, then the script."""
    modules = [build(kernel).out / "lib/tests" / f"{name}.ko" for name in SUITES]
    # Where the history is on, the race calls its probes, but to record it would take minutes.
    steps = [
        f"echo {int('race' not in name)} > {TRACING}/tracing_on; step {name} insmod {name}.ko"
        for name in SUITES
    ]
    append += f" {KUNIT} refcount_trap_kunit.at_init=1"
    script = "\n".join([*steps, "fire_all", script])
    return Guest(kernel, cpu, "suites", script, [*modules, *files], append=append, timeout=400)


def check_ktap(case, kernel, text, skips=0):
    """Let the kernel's own parser judge one suite."""
    command = [sys.executable, "-B", kernel.src / "tools/testing/kunit/kunit.py", "parse"]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    output = result.stdout[-3000:] + result.stderr
    total = int(re.search(r"Ran (\d+) tests", result.stdout)[1])
    counts = {k: int(n) for k, n in re.findall(r"(\w+): (\d+)", result.stdout.split("Ran ")[-1])}
    case.assertGreater(total, 0, output)
    # kunit.py also fails a suite that skips everything.
    case.assertEqual(result.returncode, int(skips == total), output)
    case.assertEqual((counts.get("passed", 0), counts.get("skipped", 0)), (total - skips, skips))


def check_lkdtm(case, log, path, **options):
    verdicts = judge.judge(log, path, **options)
    case.assertEqual([(v.trigger, v.problem) for v in verdicts if v.problem], [], log.where)


def check_suites(case, kernel, log, path):
    """Check the log of a suites_guest(). Only the skips that a config explains may occur."""
    log.check_complete()
    fast, warns = kernel.fast, kernel.has("BUG")
    no_cmpxchg = kernel.has("PREEMPT_RT") or kernel.has("DEBUG_SPINLOCK")
    skips = {"refcount_kunit": int(not warns), "lockref_bound_kunit": 3 * no_cmpxchg}
    for name in SUITES:
        check_ktap(case, kernel, log.step(name), skips.get(name, 0))
        case.assertNotRegex(log.step(name), SPLAT)
    if fast or kernel.has("DEBUG_REFCOUNT_LEDGER"):
        check_ktap(case, kernel, log.boot)
    case.assertEqual(" refcount_ledger\n" in log.boot, kernel.has("DEBUG_REFCOUNT_LEDGER"))
    # The early initcall's warning is the only one of the boot.
    sites = [re.split("[.+]", site)[0] for site in judge.PC.findall(log.boot)]
    case.assertEqual(sites, ["trap_at_init"] * (fast and warns), log.where)
    case.assertEqual(len(SPLAT.findall(log.boot)), len(sites), log.where)
    check_lkdtm(case, log, kernel.atomics(path), fast=fast, warns=warns)
    case.assertNotIn("BUG: ", log.text, log.where)
