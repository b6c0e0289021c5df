# SPDX-License-Identifier: GPL-2.0
"""make soak: that it passes, and that it can fail."""

import re
import unittest
from unittest import mock

from harness.kernel import soak
from harness.kernel.build import build
from harness.kernel.disassembly import functions, symbols
from harness.kernel.log import Log
from harness.settings import CPUS

from ..helpers.checks import check_soak, run_soak
from ..helpers.common import DEMO
from ..helpers.ledger import copy_of, with_old_bugs


class Soak(unittest.TestCase):
    def test_passes_for_a_minute(self):
        check_soak(self, DEMO, 60)

    def test_fails_on_a_planted_bug(self):
        """socketpair() drops a socket's only reference. The panic ends the stressor there."""
        with mock.patch.object(soak, "STRESSORS", ("sockpair",)):
            problems, _ = run_soak(
                with_old_bugs(DEMO), ["LSE"], 60, "old_bug=planted panic_on_warn=1"
            )
        self.assertRegex("\n".join(problems), "the kernel said 'WARNING: .*refcount")

    def test_fails_on_a_broken_condition_code(self):
        """Turn the "pl" of each check in a function that no boot runs into "mi", in the image."""
        vmlinux, image = build(DEMO).out / "vmlinux", bytearray(DEMO.image.read_bytes())
        start = next(address for name, address, _ in symbols(vmlinux) if name == "_text")
        (function,) = functions(vmlinux, "--disassemble=unix_socketpair")[:1]
        checks = [at for at, insn in function.code.items() if re.match(r"ccmp .*#0x4, pl", insn)]
        self.assertTrue(checks)
        for address in checks:
            image[address - start + 1] ^= 0x10
        broken = build(copy_of(DEMO, "broken"))
        broken.image.write_bytes(image)
        with mock.patch.object(soak, "STRESSORS", ("sockpair",)):
            problems, _ = run_soak(broken, list(CPUS), 60, "panic_on_warn=1")
        for path in CPUS:
            self.assertRegex("\n".join(problems), f"{path}: the kernel said 'WARNING: ")

    def judged(self, *runs, mainline=""):
        """Judge two stressors by their exit codes, with no guest. "-" makes no round, "W" warns."""
        runs, self.times = iter(runs), {}

        def stress(kernel, path, names, seconds, append=""):
            self.times |= {(name, kernel.patched): seconds for name in names}
            codes = zip(names, next(runs) if kernel.patched else mainline, strict=True)
            ends = ((name, 0, 0) if code == "-" else (name, 5, code) for name, code in codes)
            text = "".join(f"@@ step {n}\n{n} {r} x\n@@ status {c}\n" for n, r, c in ends)
            text = text.replace("@@ status W", "WARNING: CPU: 0\n@@ status 0")
            return Log(f"{text}@@ step failed_checks\n0\n@@ status 0\n@@ end\n")

        with mock.patch.multiple(soak, stress=stress, STRESSORS=("one", "two")):
            problems, table = run_soak(DEMO, ["LSE"], 1)
        return " ".join(problems), table

    def test_verdicts(self):
        self.assertRegex(self.judged("02", mainline="0")[0], "two passes on mainline only")
        self.assertRegex(self.judged("44")[0], "no stressor ran")
        for codes in ("02", "04"):
            problems, table = self.judged(codes, mainline="2")
            self.assertEqual(problems, "")
            self.assertRegex(table, r"two +\| skipped")

    def test_a_stressor_that_stalls_on_the_patched_kernel_alone_fails(self):
        self.assertRegex(self.judged("0-", "-", mainline="0")[0], "two passes on mainline only")
        self.assertEqual(self.judged("0-", "-", mainline="-")[0], "")

    def test_a_late_start_is_not_blamed_on_the_series_and_hides_no_fault(self):
        problems, table = self.judged("0-", "0", mainline="0")
        self.assertEqual(problems, "")
        self.assertRegex(table, r"two +\| pass")
        self.assertRegex(self.judged("2-", "0", mainline="0")[0], "one passes on mainline only")
        for runs in (["W-"], ["0-", "W"]):
            self.assertRegex(self.judged(*runs)[0], "the kernel said 'WARNING")

    def test_mainline_gets_the_time_that_each_failed_stressor_had(self):
        self.assertEqual(self.judged("2-", "2", mainline="2")[1].count("fails on mainline too"), 2)
        for name, seconds in (("one", 1), ("two", 1 + soak.EXTRA_TIME)):
            self.assertEqual((self.times[name, True], self.times[name, False]), (seconds, seconds))

    def test_a_stressor_with_no_time_for_a_round_is_neither_passed_nor_skipped(self):
        problems, table = self.judged("-4", "-", mainline="-")
        self.assertRegex(problems, "no stressor ran")
        self.assertRegex(table, r"one +\| no round; raise DURATION.*\n.*two +\| skipped")
