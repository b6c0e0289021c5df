# SPDX-License-Identifier: GPL-2.0
"""The core alone, in the kernel that its documented kunit.py line builds."""

import re
import unittest

from harness import host
from harness.kernel import judge, kernels, source
from harness.kernel.build import guest_module, modules, prepare
from harness.kernel.disassembly import functions
from harness.kernel.guest import boot
from harness.kernel.judge import SATURATED
from harness.kernel.log import SPLAT
from harness.settings import CPUS

from ..helpers.common import DEMO, SETTINGS, frames, has_limited, on_both_paths, probe, show
from ..helpers.kernels import COMMON, CORE, core_with_kunit, kunit
from ..helpers.suites import KUNIT, check_ktap, check_lkdtm


class Core(unittest.TestCase):
    def setUp(self):
        self.kernel, self.said = core_with_kunit()
        self.assertNotIn("refcount_counts", (self.kernel.out / "System.map").read_text())

    def test_the_kunit_line_works(self):
        for text in self.said:
            self.assertRegex(text, r"Ran 13 tests: passed: 12, skipped: 1\n")
        # The rest of the series adds options to those files.
        with host.scratch(SETTINGS.cache, "kunit") as out:
            kunit(DEMO.src, out, CPUS["LSE"], action="config")
            self.assertIn("CONFIG_ARM64_REFCOUNT_KUNIT_TEST=y", (out / ".config").read_text())

    @on_both_paths
    def test_suites_and_lkdtm(self, path):
        script = "step lockref insmod lockref_kunit.ko; fire_all"
        module = self.kernel.out / "lib/tests/lockref_kunit.ko"
        append = f"{KUNIT} refcount_trap_kunit.at_init"
        log = boot(self.kernel, path, "suites", script, module, append=append)
        for text in (log.boot, log.step("lockref")):
            check_ktap(self, self.kernel, text)
        self.assertEqual(len(SPLAT.findall(log.boot)), 1, "only the early initcall warns")
        check_lkdtm(self, log, path, echoes=False)

    def test_mainline_with_the_fixes_passes_the_same_model(self):
        model = (CORE.src / "lib/tests/refcount_kunit.c").read_text()
        files = {
            "model.c": model.replace('.name = "refcount"', '.name = "mainline"'),
            "own/linux/refcount.h": show(source.commit_of(SETTINGS, "fixes"), COMMON),
            "Kbuild": "obj-m := model.o\n$(obj)/model.o: NOSTDINC_FLAGS += -I$(src)/own\n",
        }
        (module,) = modules(self.kernel, "model", {k: v.encode() for k, v in files.items()})
        self.assertNotIn(b"arm64_refcount_trap", module.read_bytes())
        script, append = "step model insmod model.ko", f"{KUNIT} kunit.filter_glob=mainline"
        log = boot(self.kernel, "LSE", "model", script, module, append=append)
        check_ktap(self, self.kernel, log.step("model"))

    @on_both_paths
    def test_reports(self, path):
        bugs = {"trap": "frameless", "again": "frameless", "calls": "old_call", "fixes": "generic"}
        step = "step {} insmod failed_checks.ko bug={}; rmmod failed_checks"
        script = "\n".join(step.format(*pair) for pair in bugs.items())
        log = boot(self.kernel, path, "reports", script, probe(self.kernel))
        self.assertEqual(judge.warnings_in(log.step("trap")), [judge.FROM_ZERO])
        self.assertRegex(log.step("trap"), r"\npc : probe_inc\+")
        self.assertEqual(frames(log.step("trap"))[:2], ["probe_inc", "frameless"])
        # A kind warns once, whether by a trap or by a call.
        self.assertEqual(judge.warnings_in(log.step("again")), [])
        others = [judge.OVERFLOW, judge.OVERFLOW, judge.UNDERFLOW, judge.HIT_ZERO]
        others.append("unknown saturation event!?")
        self.assertEqual(judge.warnings_in(log.step("calls")), others)
        self.assertEqual(log.step("fixes").count(f"returns 1, leaves {SATURATED}"), 4)


class Code(unittest.TestCase):
    def test_the_primitives_are_those_of_the_whole_series(self):
        def code(side):
            kernel = prepare(kernels.bench(SETTINGS, SETTINGS.compiler, side))
            module = guest_module(kernel, "failed_checks")
            own = (f for f in functions(module, "-j", ".text") if f.name.startswith("probe_"))
            # Leave out the addresses of branches, and keep their offsets.
            return {f.name: [re.sub(r"\w+ <", "<", i) for i in f.code.values()] for f in own}

        core, series = code("core"), code("series")
        self.assertEqual(len(core), 8 + has_limited())
        self.assertEqual(core, series)
