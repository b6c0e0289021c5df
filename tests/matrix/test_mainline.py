# SPDX-License-Identifier: GPL-2.0
"""The series next to mainline: length, window, size, modules, and the two generic faults."""

import functools
import re
import unittest
from dataclasses import replace

from harness.bench import limits, measure, objects, report, window
from harness.kernel import judge, source
from harness.kernel.build import build, guest_module, prepare
from harness.kernel.guest import COUNTED, program
from harness.kernel.judge import INT_MAX, INT_MIN, SATURATED
from harness.settings import CPUS

from ..helpers.common import (
    COMPILERS,
    DEMO,
    SETTINGS,
    commit,
    has_limited,
    on_both_paths,
    probe,
    stripped,
    traps,
)
from ..helpers.kernels import MAINLINE, SERIES


def operations(kernel, path, maker):
    """Count the benchmark's operations in a kernel, with the module that another has made."""
    script, module = "step ops insmod bench.ko", guest_module(maker, "bench")
    return measure.counts(measure.counted(kernel, path, "ops", script, module))


def saturated_cost(kernel, fast):
    """Return the instructions of a get and a put of a saturated counter."""
    assert traps(module := probe(kernel, fast)) == fast, "the other implementation"
    _, text = commit("saturated", module, kernel, smp=1, accel=COUNTED)
    return int(re.search(r"failed_checks: (\d+) ns a pair", text)[1])


@functools.cache
def counted():
    found = measure.one_compiler(SETTINGS, SETTINGS.compiler, ("mainline", "series"))
    versions = {"kernel": source.version(SETTINGS), "cc": SETTINGS.compiler.version}
    return {"versions": versions, **{key: {"cc": value} for key, value in found.items()}}


class Counts(unittest.TestCase):
    def test_nothing_is_worse_than_mainline(self):
        functions, windows = counted()["instructions"]["cc"]["function"], counted()["windows"]["cc"]
        self.assertLess({"inc", "dec_and_test", "dec_and_lock", "lockref_get"}, set(functions))
        self.assertLess({"inc from 0", "dec from 1", "dec_and_test from 0"}, set(windows))
        self.assertEqual("add_not_zero_limited from -1" in windows, has_limited())
        race = window.second_frees(SERIES)
        self.assertEqual(limits.missed({**counted(), "second_frees": race}), [])

    def test_the_core_without_the_option_is_the_plain_c_that_keeps_those_limits(self):
        off = prepare(replace(MAINLINE, name=f"{MAINLINE.name}-coreoff", tree="core"))
        self.assertFalse(off.fast)
        theirs = counted()["instructions"]["cc"]
        for path in CPUS:
            found = operations(build(SERIES), path, off).items()
            ours = {(op, shape): n for (impl, op, shape), n in found if impl == "kernel"}
            self.assertGreater(len(ours), 30)
            plain = {(op, shape): theirs[shape][op]["plain C"][path] for op, shape in ours}
            self.assertEqual(ours, plain)

    @on_both_paths
    def test_counts_repeat(self, path):
        again = operations(build(SERIES), path, SERIES)
        text = measure.counted(
            SERIES, path, "syscalls", measure.SYSCALLS, program(SERIES, "syscalls")
        )
        first = counted()["instructions"]["cc"]
        for (impl, op, shape), n in (again | measure.counts(text)).items():
            if impl == "kernel":
                self.assertEqual(n, first[shape][op]["series"][path], (op, shape))

    def test_refcount_bench_runs_the_instructions_that_the_kernels_do(self):
        in_kernel, compared = counted()["instructions"]["cc"], 0
        for shape, ops in objects.instructions(SETTINGS, SETTINGS.compiler).items():
            for op, row in ops.items():
                for column, cell in row.items():
                    self.assertEqual(cell, in_kernel[shape][op][column], (op, shape, column))
                    compared += 1
        self.assertGreater(compared, 70)

    def test_lkdtms_timing_trigger(self):
        timing = {"cc": measure.lkdtm_timing(SETTINGS, SETTINGS.compiler, ("mainline", "series"))}
        self.assertGreater(timing["cc"]["series"]["LSE"], 1000)
        self.assertEqual(limits.missed({**counted(), "lkdtm_timings": timing}), [])

    def test_a_saturated_counter_next_to_mainline(self):
        mainline = saturated_cost(MAINLINE, False)
        call, trap = (saturated_cost(SERIES, fast) for fast in (False, True))
        print(f"mainline {mainline}, plain C {call}, trap {trap} ...", end=" ")
        self.assertTrue(0 < call <= 1.5 * mainline and 0 < trap < 700)

    def test_timed_mode(self):
        times = measure.times(SETTINGS, SETTINGS.compiler, runs=2)
        names = ("inc (function)", "get_put (contended)", "tcp (syscall)")
        for column in ("mainline", "series"):
            inc, pair, tcp = (times["median_min_max"][name][column]["ns"][0] for name in names)
            self.assertGreater(tcp, max(inc, 0))
            self.assertNotEqual(pair, 0)
            self.assertRegex(report.times(times), rf"tcp \(syscall\) +\| {column} +\| {tcp} ")


class Modules(unittest.TestCase):
    def test_a_trapping_one_is_refused_by_mainline_even_if_stripped(self):
        for tools in COMPILERS:
            module = stripped(probe(MAINLINE, True, tools), tools)
            status, text = commit("init", module, MAINLINE)
            self.assertNotEqual(status, 0)
            self.assertIn("Unknown symbol arm64_refcount_trap", text)


class GenericFaults(unittest.TestCase):
    def results(self, kernel, path):
        _, text = commit("generic", probe(kernel), kernel, path)
        found = re.findall(r"from (\S+): returns (\d), leaves (\S+)", text)
        return [tuple(map(int, row)) for row in found], judge.warnings_in(text)

    @on_both_paths
    def test_are_in_mainline_and_not_in_the_series(self, path):
        faults = [(INT_MAX, 0, INT_MAX), (SATURATED, 0, SATURATED)]
        if not has_limited():
            faults = [(INT_MAX, 1, SATURATED), (SATURATED, 1, SATURATED)]
        faults += [(INT_MIN, 1, INT_MAX), (-1, 1, -2)]
        self.assertEqual(
            self.results(MAINLINE, path), (faults, [judge.OVERFLOW] * (not has_limited()))
        )
        fixed = [(start, 1, SATURATED) for start in (INT_MAX, SATURATED, INT_MIN, -1)]
        warnings = [judge.OVERFLOW, judge.UNDERFLOW]
        self.assertEqual(self.results(DEMO, path), (fixed, warnings))
