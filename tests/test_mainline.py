# SPDX-License-Identifier: GPL-2.0
"""The series next to mainline: length, window, size, modules, and the two generic faults."""

import functools
import re
import shutil
import unittest

from harness import bench, host, judge, limits, source
from harness.disassembly import TOOLS, TRAP, functions
from harness.judge import INT_MAX, INT_MIN, SATURATED

from .support import COMPILERS, DEMO, SETTINGS, STOCK, boot, has_acquire, on_both_paths, probe

LOAD = "step load insmod probe.ko bug="


@functools.cache
def counted():
    """Return the benchmark's results, less those that take a third kernel."""
    found = bench.one_compiler(SETTINGS, SETTINGS.compiler, first=False)
    versions = {"kernel": source.version(SETTINGS), "cc": SETTINGS.compiler.version}
    return {"versions": versions, **{key: {"cc": value} for key, value in found.items()}}


class Counts(unittest.TestCase):
    def test_keep_their_limits(self):
        self.assertGreater(len(counted()["instructions"]["cc"]["function"]), 15)
        self.assertEqual(limits.missed(counted()), [])

    def test_a_site_saturates_at_once(self):
        windows = counted()["windows"]["cc"]
        self.assertEqual(len(windows), 14 if has_acquire() else 12)
        if limits.title(counted(), "cc") == "GCC 12.2":
            # The test and the branch, then mov and str. The _not_zero forms have more to test.
            exact = {"inc": (5, 5), "add": (5, 5), "dec": (4, 4), "dec_and_test": (5, 5)}
            exact |= {"sub_and_test": (5, 5), "inc_not_zero": (8, 6), "add_not_zero": (8, 6)}
            exact |= {"add_not_zero_acquire": (7, 9), "add_not_zero_limited": (6, 7)}
            for case, row in windows.items():
                self.assertEqual(tuple(row["series"].values()), exact[case.split()[0]], case)


class Modules(unittest.TestCase):
    def test_a_plain_one_works_in_a_trapping_kernel(self):
        report = boot(DEMO, "LSE", "mixed", LOAD + "frameless", probe(DEMO, False)).step("load")
        self.assertRegex(report, rf"(?s)pc : refcount_warn_saturate.*from 0: {SATURATED}")

    def test_a_trapping_one_is_refused_by_mainline_even_if_stripped(self):
        for tools in COMPILERS:
            strip = tools.llvm_tool("llvm-strip") if tools.llvm else f"{TOOLS}strip"
            with host.scratch(SETTINGS.cache, "strip") as work:
                module = work / "probe.ko"
                shutil.copy(probe(STOCK, True, tools), module)
                code = functions(module, "--disassemble=probe_inc")[0].code
                self.assertTrue(any(map(TRAP.match, code.values())))
                host.run(strip, "--strip-unneeded", module)
                status, text = boot(STOCK, "LSE", "mixed", LOAD + "init", module).result("load")
            self.assertNotEqual(status, 0)
            self.assertIn("Unknown symbol refcount_brk_handler", text)


class GenericFaults(unittest.TestCase):
    def results(self, kernel, path):
        text = boot(kernel, path, "generic", LOAD + "generic", probe(kernel)).step("load")
        found = re.findall(r"from (\S+): returns (\d), leaves (\S+)", text)
        return [tuple(map(int, row)) for row in found], judge.warnings_in(text)

    @on_both_paths
    def test_are_in_mainline_and_not_in_the_series(self, path):
        faults = [(INT_MAX, 0, INT_MAX), (SATURATED, 0, SATURATED)] * has_acquire()
        faults += [(INT_MIN, 1, INT_MAX), (-1, 1, -2)]
        self.assertEqual(self.results(STOCK, path), (faults, []))
        fixed = [(start, 1, SATURATED) for start, _, _ in faults]
        warnings = [judge.OVERFLOW] * has_acquire() + [judge.UNDERFLOW]
        self.assertEqual(self.results(DEMO, path), (fixed, warnings))
