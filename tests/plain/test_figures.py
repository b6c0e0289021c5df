# SPDX-License-Identifier: GPL-2.0
"""Every table of figures is what bench/results/bench.json gives, and old results still open."""

import copy
import unittest
from dataclasses import replace
from pathlib import Path
from unittest import mock

from harness.bench import formats, limits, measure, report, size
from harness.host import ROOT
from harness.kernel import kernels

from ..helpers.common import SETTINGS

RESULTS = formats.load(ROOT / "bench/results/bench.json")
HEADLINE = "gcc-15"


class Figures(unittest.TestCase):
    def test_every_copy_is_current(self):
        letter = "patches/7.3/cover-letter-arm64.txt"
        for name, text in (
            ("README.md", report.headline(RESULTS, HEADLINE)),
            (letter, report.headline(RESULTS, HEADLINE)),
            (letter, report.headline(RESULTS, "gcc")),
            ("bench/results/results.md", report.render(RESULTS)),
            ("bench/results/bench.svg", report.chart(RESULTS)),
        ):
            self.assertTrue(text in (ROOT / name).read_text(), f"{name} should have:\n{text}")

    def test_each_kind_of_limit_can_be_missed(self):
        self.assertEqual(limits.missed(RESULTS), [])
        for keys, cause in {
            ("instructions", "gcc", "function", "inc", "series", "LSE"): "inc (function, LSE)",
            ("instructions", "gcc", "loop", "dec", "plain C", "LSE"): "dec (loop, LSE)",
            ("instructions", "gcc", "syscall", "udp", "series", "LL/SC"): "udp (syscall, LL/SC)",
            ("windows", "gcc", "inc from 0", "series", "LSE"): "the window of inc from 0",
            ("sizes", "gcc", "series", "functions"): "the functions grew",
            ("lkdtm_timings", "gcc", "series", "LSE"): "REFCOUNT_TIMING (LSE)",
        }.items():
            row = worse = copy.deepcopy(RESULTS)
            for key in keys[:-2]:
                row = row[key]
            row[keys[-2]][keys[-1]] = row["mainline"][keys[-1]] + 1
            (problem,) = limits.missed(worse)
            self.assertIn(cause, problem)

    def test_a_users_lse_only_kernel_is_not_called_the_series(self):
        for lse_only, column in ((False, "series"), (True, "LSE only")):
            chosen = replace(SETTINGS, config=Path("mine"), lse_only=lse_only)
            pair = kernels.unpatched(kernels.demo(chosen)), kernels.demo(chosen)
            with mock.patch.object(size, "totals", return_value=RESULTS["size"]):
                own = measure.config_size(chosen.config, *pair)
            table = report.sections({**RESULTS, "config_size": own})["Size with mine"]
            self.assertRegex(table, rf"^\| bytes +\| mainline \| {column} +\| change")

    def test_both_earlier_formats_open_whole(self):
        first, second = (formats.load(ROOT / f"tests/data/bench-v{n}.json") for n in (1, 2))
        self.assertIn("| inc from 0 | 9 / 10   | 159 / 159 |", report.render(first))
        self.assertRegex(report.render(second), r"\| inc from 0 +\| 9 / 10 +\| 8 / 9 +\| 5 / 5 ")
        self.assertIn("LKDTM's timing triggers", report.render(second))
        for results in (first, second):
            self.assertIn("<svg", report.chart(results))
