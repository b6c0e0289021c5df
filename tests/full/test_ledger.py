# SPDX-License-Identifier: GPL-2.0
"""The ledger on more bugs, without the trap, and on a load that we did not write."""

import unittest

from harness.kernel import soak
from harness.kernel.build import build

from ..ledger.support import BUGS, LEDGER
from ..ledger.test_ledger import THREE, blamed, check_solves
from ..support import DEMO, on_both_paths
from .support import OFF, X86


class Ledger(unittest.TestCase):
    def test_five_more_bugs_are_solved(self):
        check_solves(self, DEMO, "LSE", [bug for bug in BUGS if bug not in THREE])

    @on_both_paths
    def test_three_bugs_are_solved_with_the_option_off(self, path):
        self.assertFalse(build(OFF).has("ARM64_FAST_REFCOUNT"))
        check_solves(self, OFF, path, THREE)

    def test_three_bugs_are_solved_on_x86(self):
        check_solves(self, X86, "LL/SC", THREE)

    def test_stress_ng_leaves_no_suspect(self):
        script, files = soak.load(DEMO, soak.STRESSORS, 2)
        script += f"; sleep 5; cat {LEDGER}"
        log, findings = blamed(script, "refcount_ledger=all", *files, memory=2048)
        for name in soak.STRESSORS:
            self.assertRegex(soak.outcome(log, name), "^pass", name)
        self.assertGreater(log.text.count(" state="), 1000)
        self.assertRegex(findings, r"^No suspect\. ")
