# SPDX-License-Identifier: GPL-2.0
"""The refcount half, in the demo kernel on both kinds of CPU."""

import contextlib
import gzip
import io
import os
import re
import unittest
from unittest import mock

from harness import demo, host, judge
from harness.guest import CPUS, Guest, program
from harness.host import Error
from harness.kernels import DEMO

from .support import boot, check_suites, on_both_paths, probe, suites_guest

EVENT = "/sys/kernel/tracing/events/refcount/refcount_saturate"


class Suites(unittest.TestCase):
    @on_both_paths
    def test_kunit_races_and_lkdtm(self, path):
        log = suites_guest(DEMO, CPUS[path]).run()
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
            self.assertRegex(log.step(name), rf"(?m)^{name}: saw '.*saturated': ok$")


class UsersConfig(unittest.TestCase):
    def test_is_kept_and_completed(self):
        mine = ["CONFIG_EXPERT=y", "CONFIG_HZ_300=y", "# CONFIG_BUG is not set", "CONFIG_GONE=y"]
        with host.scratch("config") as work, contextlib.redirect_stderr(io.StringIO()) as said:
            (work / "my config").write_bytes(gzip.compress("\r\n".join(mine).encode()))
            with mock.patch.dict(os.environ, CONFIG=str(work / "my config")):
                kernel = demo.chosen_kernel()
        self.assertEqual(kernel.config["CONFIG_HZ"], "300")
        for name in ("BUG", "LKDTM", "ARM64_FAST_REFCOUNT"):
            self.assertTrue(kernel.has(name))
            self.assertIn(f" CONFIG_{name}=y\n", said.getvalue())
        self.assertNotIn("CONFIG_PROC_FS", said.getvalue())
        self.assertIn("changed 1 more (CONFIG_GONE)", said.getvalue())


class Reports(unittest.TestCase):
    @on_both_paths
    def test_reports_from_a_module_that_is_not_gpl(self, path):
        script = f"""
            load() {{ insmod probe.ko bug=$1 && rmmod probe; }}
            echo 1 > {EVENT}/enable
            step clean cat /proc/sys/kernel/tainted
            step first load frameless
            step tainted cat /proc/sys/kernel/tainted
            step again load frameless
            step other load init
            echo 1 > /sys/kernel/debug/clear_warn_once
            step rearmed load frameless
            step lkdtm fire REFCOUNT_DEC_ZERO
            step trace grep refcount_saturate /sys/kernel/tracing/trace
            step user /neighbours brk
        """
        log = boot(DEMO, path, "reports", script, probe(DEMO), program(DEMO, "neighbours"))
        first = log.step("first")
        self.assertIn("module license 'Proprietary' taints kernel", first)
        self.assertRegex(first, r"counter at [0-9a-f]{16} held 0 \(0x00000000\)\n")
        self.assertRegex(judge.SITE.search(first)[1], r"^probe_inc\+")
        self.assertRegex(first, r"\npc : probe_inc\+.*\nlr : caller_of_frameless\+")
        self.assertRegex(first, r"Call trace:\n probe_inc\+")
        self.assertNotRegex(first, "brk|el1h_64_sync")
        taint_warn = 1 << 9
        self.assertEqual(
            [int(log.step(s)) & taint_warn for s in ("clean", "tainted")], [0, taint_warn]
        )

        warnings = {"first": [judge.FROM_ZERO], "again": [], "other": [judge.HIT_ZERO]}
        for step, expected in {**warnings, "rearmed": [judge.FROM_ZERO]}.items():
            self.assertEqual(judge.warnings_in(log.step(step)), expected)
            self.assertIn(f"from 0: {judge.SATURATED}", log.step(step))
        self.assertRegex(log.step("other"), r"\npc : (probe_init|init_module)\+")

        kinds = re.findall(r"kind=(\w+) .* old=(\d) old_known=1", log.step("trace"))
        uaf, leak = ("add_uaf", "0"), ("dec_leak", "0")
        self.assertEqual(kinds, [uaf, uaf, leak, uaf, ("dec_leak", "1")])
        self.assertIn("site=lkdtm_REFCOUNT_DEC_ZERO+", log.step("trace"))
        self.assertEqual(log.step("user"), "signal 5 code 1\n")

    def test_a_brk_that_does_not_decode_is_an_oops(self):
        script = "step load insmod probe.ko bug=nonsense"
        log = Guest(DEMO, CPUS["LSE"], "nonsense", script, [probe(DEMO)]).run()
        self.assertEqual(judge.warnings_in(log.text), [])
        with self.assertRaisesRegex(Error, "Internal error: Oops - BRK: 00000000f2003c20"):
            log.check_complete()

    def test_a_hang_is_named(self):
        with self.assertRaisesRegex(Error, "the guest hung in (boot|step nap)"):
            Guest(DEMO, CPUS["LSE"], "hang", "step nap sleep 99", timeout=4).run()
