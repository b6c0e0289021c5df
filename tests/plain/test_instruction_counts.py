# SPDX-License-Identifier: GPL-2.0
"""With whichever compiler, no operation is longer than mainline's. This needs no kernel."""

import unittest

from harness.bench import limits, objects

from ..helpers.common import SETTINGS


class SlowCounts(unittest.TestCase):
    def test_no_operation_is_longer_than_mainlines(self):
        found = objects.instructions(SETTINGS, SETTINGS.compiler)
        self.assertLess({"inc", "dec_and_test", "lockref_get"}, set(found["function"]))
        # The two differ, and so are not one implementation counted twice.
        row = found["function"]["inc_not_zero"]
        self.assertLess(row["series"]["LL/SC"], row["plain C"]["LL/SC"])
        results = {"instructions": {"cc": found}, "versions": {"cc": SETTINGS.compiler.version}}
        self.assertEqual(limits.missed(results), [])
