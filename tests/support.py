# SPDX-License-Identifier: GPL-2.0
"""What several tests need."""

import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from harness import host, judge, source
from harness.build import build, guest_module
from harness.guest import CPUS, Guest

SUITES = ("refcount_kunit", "refcount_race_kunit", "lockref_kunit", "lockref_bound_kunit")
# Anything of this kind during the suites is a failure, even if they all say ok.
SPLAT = re.compile(r"(?m)^.*(?:WARNING: |BUG: |INFO: |detected stall).*")


def on_both_paths(test):
    """Run a test method once for each kind of atomics."""

    @functools.wraps(test)
    def both(self):
        for path in CPUS:
            with self.subTest(path):
                test(self, path)

    return both


def on_base(base):
    """KERNEL= is for the base that was asked for. The others are downloaded."""
    return mock.patch.dict(
        os.environ, {"BASE": base, "KERNEL": ""} if base != source.base() else {}
    )


def on_every_base(test):
    @functools.wraps(test)
    def each(self):
        for base in source.bases():
            with self.subTest(base), on_base(base):
                test(self)

    return each


def boot(kernel, path, name, script, *files, **options):
    """Return the whole log of a guest that ran the implementation and atomics asked for."""
    log = Guest(kernel, CPUS[path], name, script, files, **options).run().check_complete()
    judge.check_implementation(log, path, kernel.has("ARM64_FAST_REFCOUNT"))
    return log


def has_acquire():
    """6.12 has no acquire or limited forms."""
    return "_zero_acquire" in source.git(
        source.store(), "show", f"{source.stock()}:include/linux/refcount.h"
    )


def probe(kernel):
    return guest_module(kernel, "probe")


def suites_guest(kernel, cpu, script="", append="", *files):
    """Run all the KUnit suites, then LKDTM, then the script."""
    modules = [build(kernel).out / "lib/tests" / f"{name}.ko" for name in SUITES]
    steps = [f"step {name} insmod {name}.ko" for name in SUITES]
    append += " refcount_trap_kunit.at_init=1"
    script = "\n".join([*steps, "fire_all", script])
    return Guest(kernel, cpu, "suites", script, [*modules, *files], append=append, timeout=240)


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


def check_suites(case, kernel, log, path):
    """Check the log of a suites_guest(). Only the skips that a config explains may occur."""
    log.check_complete()
    fast, warns = kernel.has("ARM64_FAST_REFCOUNT"), kernel.has("BUG")
    no_cmpxchg = kernel.has("PREEMPT_RT") or kernel.has("DEBUG_SPINLOCK")
    skips = {"refcount_kunit": int(not warns), "lockref_bound_kunit": 3 * no_cmpxchg}
    for name in SUITES:
        check_ktap(case, kernel, log.step(name), skips.get(name, 0))
        case.assertNotRegex(log.step(name), SPLAT)
    if fast:
        check_ktap(case, kernel, log.boot)
    # The early initcall's warning is the only one of the boot.
    sites = [re.split("[.+]", site)[0] for site in judge.SITE.findall(log.boot)]
    case.assertEqual(sites, ["trap_at_init"] * (fast and warns), log.where)
    case.assertEqual(len(SPLAT.findall(log.boot)), len(sites), log.where)
    verdicts = judge.judge(log, kernel.atomics(path), fast, warns)
    case.assertEqual([(v.trigger, v.problem) for v in verdicts if v.problem], [], log.where)
    case.assertNotIn("BUG: ", log.text, log.where)


class Sandboxed(unittest.TestCase):
    """A test with a temporary folder, and a cache of its own in it."""

    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.tmp = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="with space ")))
        settings = {"CACHE": str(self.tmp / "cache"), "KERNEL": "", "BASE": "", "KERNEL_MIRROR": ""}
        stack.enter_context(mock.patch.dict(os.environ, settings))
        stack.enter_context(mock.patch.object(host, "lock_cache"))
        stack.enter_context(contextlib.redirect_stderr(stack.enter_context(open(os.devnull, "w"))))
        self.forget()
        self.addCleanup(self.forget)

    def forget(self):
        """Act as a new run of the harness."""
        source.store.cache_clear()
        for results in source.REMEMBERED:
            results.clear()
