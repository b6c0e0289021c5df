# SPDX-License-Identifier: GPL-2.0
"""A report never hurts, from the trap or from the call. report_safety.ko has the cases."""

import unittest

from harness.kernel.build import guest_module
from harness.kernel.guest import boot

from ..helpers.common import DEMO, maker

# A case, the name of what it counts, and the count that is right.
CASES = {
    "lookups": ("lookups", 0),  # The object is not looked up.
    "padding": ("padding", 1),  # A slab's padding causes no second warning.
    "second_store": ("second_store", 77),  # The counter is not stored to again.
    "waiting": ("overtaken", 1),  # A report does not wait for another.
    "recursion": ("recursion", 1),  # A probe may take a reference.
    "idle": ("idle", 2),  # Probes run with RCU watching.
}


class Harmless(unittest.TestCase):
    def test_each_case(self):
        step = "rearm; step {0} insmod report_safety.ko which={0}; rmmod report_safety"
        for fast in (True, False):
            module = guest_module(maker(DEMO, fast), "report_safety")
            script = "\n".join(map(step.format, CASES))
            log = boot(DEMO, "LSE", "report_safety", script, module, timeout=90)
            self.assertNotEqual("pc : refcount_report" in log.step("lookups"), fast)
            for name, count in CASES.values():
                self.assertRegex(log.text, rf"(?m)^report_safety: {name} {count}$", (name, fast))
