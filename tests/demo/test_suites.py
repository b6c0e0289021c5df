# SPDX-License-Identifier: GPL-2.0
"""The refcount half, in the demo kernel on both kinds of CPU."""

import gzip
import re
import unittest
from dataclasses import replace

from harness.host import Error
from harness.kernel import demo, judge
from harness.kernel.build import modules
from harness.kernel.disassembly import functions
from harness.kernel.guest import Guest, boot
from harness.settings import CPUS

from ..helpers.common import COMPILERS, DEMO, NO_HISTORY, SETTINGS, maker, on_both_paths
from ..helpers.suites import KUNIT, check_ktap, check_suites, suites_guest
from ..helpers.trees import Sandboxed


class Suites(unittest.TestCase):
    @on_both_paths
    def test_kunit_races_and_lkdtm(self, path):
        log = suites_guest(DEMO, path).run()
        check_suites(self, DEMO, log, path)
        operations = re.search(r"balanced: (\d+) operations on 4 CPUs", log.text)
        self.assertGreaterEqual(int(operations[1]), 10_000_000)
        self.assertIn("overflow on 4 CPUs", log.step(judge.RACE))

    @on_both_paths
    def test_the_kernels_own_lkdtm_selftests(self, path):
        folder = DEMO.src / "tools/testing/selftests/lkdtm"
        names = re.findall(r"(?m)^REFCOUNT_\w+", (folder / "tests.txt").read_text())
        self.assertCountEqual(names, judge.TRIGGERS)
        script = "\n".join(
            f"ln -s run.sh {n}.sh; step {n} sh -c './{n}.sh | tail -1'" for n in names
        )
        log = boot(DEMO, path, "selftests", script, folder / "run.sh", folder / "tests.txt")
        for name in names:
            self.assertRegex(log.step(name), rf"(?m)^{name}: saw '.*(saturated|left: 1)': ok$")

    def test_the_race_says_when_it_could_not_race(self):
        text = boot(DEMO, "LSE", "alone", f"step race fire {judge.RACE}", smp=1).step("race")
        self.assertIn("XFAIL: could not race", text)
        self.assertNotIn("detected", text)

    def test_the_model_in_both_spellings_and_plain_c(self):
        for fast, tools in ((True, COMPILERS[0]), (True, COMPILERS[1]), (False, None)):
            twin = maker(DEMO, fast, tools)
            self.assertEqual(twin.has("ARM64_REFCOUNT_ASM_GOTO"), fast and bool(tools.llvm))
            text = NO_HISTORY + (DEMO.src / "lib/tests/refcount_kunit.c").read_text()
            files = {"model.c": text.encode(), "Kbuild": b"obj-m := model.o\n"}
            (model,) = modules(twin, "model", files)
            self.assertEqual(any(function.traps for function in functions(model)), fast)
            for path in CPUS:
                append = f"{KUNIT} kunit.filter_glob=refcount"
                log = boot(DEMO, path, "model", "step model insmod model.ko", model, append=append)
                check_ktap(self, DEMO, log.step("model"))


class UsersConfig(Sandboxed):
    def test_is_kept_and_completed(self):
        mine = ["CONFIG_EXPERT=y", "CONFIG_HZ_300=y", "# CONFIG_BUG is not set", "CONFIG_GONE=y"]
        (self.tmp / "config.gz").write_bytes(gzip.compress("\r\n".join(mine).encode()))
        kernel = demo.chosen_kernel(replace(SETTINGS, config=self.tmp / "config.gz"))
        self.assertEqual(kernel.config["CONFIG_HZ"], "300")
        for name in ("BUG", "LKDTM", "ARM64_FAST_REFCOUNT"):
            self.assertTrue(kernel.has(name))
            self.assertIn(f" CONFIG_{name}=y\n", self.said.getvalue())
        self.assertNotIn("CONFIG_PROC_FS", self.said.getvalue())
        self.assertIn("changed 1 more (CONFIG_GONE)", self.said.getvalue())


class Guests(unittest.TestCase):
    def test_a_hang_is_named(self):
        with self.assertRaisesRegex(Error, "the guest hung in (boot|step nap)"):
            Guest(DEMO, "LSE", "hang", "step nap sleep 99", timeout=4).run()
