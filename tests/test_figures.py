# SPDX-License-Identifier: GPL-2.0
"""Every table of figures is what docs/bench.json gives, and old results still open."""

import copy
import json
import unittest
from dataclasses import replace
from pathlib import Path
from unittest import mock

from harness import bench, kernels, limits, report, size
from harness.host import ROOT

from .support import SETTINGS

RESULTS = json.loads((ROOT / "docs/bench.json").read_text())
HEADLINE = "gcc-15"


class Figures(unittest.TestCase):
    def test_every_copy_is_current(self):
        copies = {
            "README.md": report.headline(RESULTS, HEADLINE),
            "patches/7.3/cover-letter-arm64.txt": report.headline(RESULTS, HEADLINE),
            "docs/results.md": report.render(RESULTS),
            "docs/bench.svg": report.chart(RESULTS, HEADLINE),
        }
        for name, text in copies.items():
            self.assertTrue(text in (ROOT / name).read_text(), f"{name} should have:\n{text}")

    def test_one_instruction_too_many_misses_a_limit(self):
        self.assertEqual(limits.missed(RESULTS), [])
        for keys, cause in {
            ("instructions", "gcc", "function", "inc", "series", "LSE"): "inc (function, LSE) is 8",
            ("instructions", "gcc", "loop", "dec", "plain C", "LSE"): "dec (loop, LSE) is 5",
        }.items():
            cell = worse = copy.deepcopy(RESULTS)
            for key in keys[:-1]:
                cell = cell[key]
            cell[keys[-1]] += 1
            (problem,) = limits.missed(worse)
            self.assertIn(cause, problem)

    def test_a_users_lse_only_kernel_is_not_called_the_series(self):
        for lse_only, column in ((False, "series"), (True, "LSE only")):
            chosen = replace(SETTINGS, config=Path("mine"), lse_only=lse_only)
            pair = (kernels.custom(chosen, series) for series in (False, True))
            with mock.patch.object(size, "totals", return_value=RESULTS["size"]):
                own = bench.config_size(chosen.config, *pair)
            table = report.sections({**RESULTS, "config_size": own})["Size with mine"]
            self.assertRegex(table, rf"^\| bytes +\| mainline \| {column} +\| change")

    def test_the_first_format_opens(self):
        first = json.loads((ROOT / "tests/logs/bench-v1.json").read_text())
        self.assertIn("| inc from 0 | 9 / 10   | 159 / 159 |", report.render(first))
        self.assertIn("<svg", report.chart(first))
        # Readers of that format find all that they did.
        self.assertEqual(set(first) - set(RESULTS), set())
        self.assertEqual(set(first["size"]), set(RESULTS["size"]))
