# SPDX-License-Identifier: GPL-2.0
"""With the patches of hunt/fixes, the targets that showed the known findings show none."""

import unittest

from harness.host import ROOT
from harness.kernel import hunt, kernels

from ..helpers.common import SETTINGS
from ..helpers.ledger import relinked


class Fixes(unittest.TestCase):
    def test_every_known_finding_goes(self):
        fixes = sorted((ROOT / "hunt/fixes").glob("*.patch"))
        kernel = relinked(kernels.hunt(SETTINGS), "fixed", *fixes)
        names = {line.split()[1] for _, line in hunt.lines_of(ROOT / "hunt/known")}
        targets = [t for t in hunt.read_targets(ROOT / "hunt/targets") if t.name in names]
        self.assertEqual({target.name for target in targets}, names)
        outcomes = hunt.hunt_all(kernel, targets, hunt.modules_of(kernel))
        self.assertGreater(min(outcome.allocations for outcome in outcomes), 20)
        self.assertEqual([outcome.problems for outcome in outcomes if outcome.problems], [])
        self.assertEqual(list(hunt.collect(kernel, outcomes)), [])
