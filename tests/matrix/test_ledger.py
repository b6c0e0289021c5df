# SPDX-License-Identifier: GPL-2.0
"""The ledger on more bugs, without the trap, and on a load that we did not write."""

import re
import unittest

from harness.kernel import demo, soak
from harness.kernel.build import build, guest_module
from harness.kernel.guest import boot

from ..helpers.common import DEMO
from ..helpers.kernels import ALONE, X86_ALONE, checked
from ..helpers.ledger import BUGS, FOR_KASAN, THREE, check_solves, suspects, verdicts
from ..helpers.suites import KUNIT, check_ktap


class Ledger(unittest.TestCase):
    def test_three_more_leaks_are_solved(self):
        check_solves(self, DEMO, "LSE", [bug for bug in BUGS if bug not in THREE + FOR_KASAN])

    def test_two_early_frees_are_solved_with_kasan(self):
        check_solves(self, checked(), "LSE", FOR_KASAN)

    def test_alone_it_passes_its_suite_and_explains_mainlines_warning(self):
        script = "insmod unbalanced.ko; step report rmmod unbalanced"
        for kernel in (ALONE, X86_ALONE):
            with self.subTest(kernel.name):
                symbols = (build(kernel).out / "System.map").read_text()
                self.assertNotRegex(symbols, "refcount_(saturate_from|counts|brk_handler)")
                log = boot(kernel, "LSE", "suite", "", append=KUNIT)
                self.assertIn(" refcount_ledger\n", log.boot)
                check_ktap(self, kernel, log.boot)
                module, append = guest_module(kernel, "unbalanced"), "refcount_ledger=all"
                log = boot(kernel, "LSE", "report", script, module, append=append)
                self.assertRegex(log.step("report"), "(?s) end seen=1 .*refcount_t: underflow")
                self.assertRegex(demo.blame(kernel, log.where), "^#1 .*\n.*careless_ioctl")

    def test_three_bugs_are_solved_on_x86(self):
        check_solves(self, X86_ALONE, "LL/SC", THREE)

    def test_rounds_of_the_soak_have_no_finding(self):
        files = soak.files(DEMO)
        repeat = "refcount_repeat.sh --runs 2 sh -c "
        repeat += "'step() {{ shift; \"$@\" || exit; }}; . /soak; soak 1 {}'"
        cases = {name: repeat.format(name) for name in soak.STRESSORS}
        for name, found in verdicts("soak", "", cases, *files, memory=2048, timeout=1500).items():
            with self.subTest(name):
                rounds = re.findall(rf"\b{name} +[1-9]\d* ", found["log"].read_text())
                self.assertGreaterEqual(len(rounds), 7, found["log"])
                self.assertEqual((found["problems"], suspects(found)), ([], []), found["log"])
