# SPDX-License-Identifier: GPL-2.0
"""The judge, against logs saved from real guests and against damaged copies of them."""

import re
import unittest
from pathlib import Path

from harness.host import Error
from harness.kernel import judge
from harness.kernel.log import Log, without_replays

GOOD, GENERIC, OOPS = (
    (Path(__file__).parents[1] / "data" / f"{name}.log").read_text()
    for name in ("good", "generic", "oops")
)
TRIGGER = "REFCOUNT_INC_ZERO"
REPLAYING = "** replaying previous printk message **\n"
# Text in that trigger's step, what replaces it, and the cause that the judge must name.
DAMAGE = [
    ("Zero detected: saturated", "Fail: zero not detected, incremented to 1", "incremented to 1"),
    ("Zero detected: saturated", "Zero detected: stayed at zero", "did not end saturated"),
    ("Good: zero detected", "Weird: reported zero", "Weird"),
    (judge.FROM_ZERO, judge.OVERFLOW, "expected the warning addition on 0"),
    ("refcount_t: ", "", "expected the warning"),
    ("Modules linked in:", f"refcount_t: {judge.FROM_ZERO}.", "expected the warning"),
    ("lib/refcount.c", "arch/arm64/kernel/traps.c", "WARNING lines"),
    ("Modules linked in:", "WARNING: mm/slub.c:1 at kfree", "WARNING lines"),
    ("pc : lkdtm_REFCOUNT_INC_ZERO+", "pc : refcount_warn_saturate+", "not raised by the trap"),
    ("counter at", "", "value is missing"),
    (" at lkdtm_REFCOUNT_INC_ZERO+", " lkdtm_REFCOUNT_INC_ZERO+", "WARNING lines"),
    ("Modules linked in:", "it was already saturated", "echo"),
    ("held 0 ", "held 1 ", "held 1, not 0"),
    ("Call trace:\n", "Call trace:\n el1_brk64+0x1/0x2\n", "do not start at the site"),
    ("pc : ", "pc : do_el1_brk64 ", "do not start at the site"),
    ("Modules linked in:", "Internal error: Oops - BRK: f2002420", "Oops - BRK"),
]


def problems(text, path="LSE", **options):
    return {v.trigger: v.problem for v in judge.judge(Log(text), path, **options) if v.problem}


class Judge(unittest.TestCase):
    def assert_all_fail(self, found, cause):
        self.assertEqual(found, dict.fromkeys(judge.TRIGGERS, cause))

    def test_good_logs_pass(self):
        verdicts = judge.judge(Log(GOOD).check_complete(), "LSE")
        fired = re.findall(r"(?m)^@@ step (REFCOUNT_\w+)", GOOD)
        self.assertCountEqual([verdict.trigger for verdict in verdicts], fired)
        self.assertEqual(problems(GOOD), {})
        self.assertEqual(problems(GENERIC, "LL/SC", fast=False), {})

    def test_damage_fails_its_trigger_alone(self):
        step = Log(GOOD).step(TRIGGER)
        for old, new, cause in DAMAGE:
            with self.subTest(cause):
                found = problems(GOOD.replace(step, step.replace(old, new)))
                self.assertEqual(list(found), [TRIGGER])
                self.assertIn(cause, found[TRIGGER])

    def test_a_message_that_the_console_replays_counts_once(self):
        message = re.search(rf"refcount_t: {judge.FROM_ZERO}.\ncounter at .*\n", GOOD)[0]
        parts = [f"{message[:cut]}\n" for cut in range(1, len(message) + 1)]
        for written in ("", message, *parts):
            replayed = GOOD.replace(message, written + REPLAYING + message)
            self.assertNotEqual(replayed, GOOD)
            self.assertEqual(without_replays(replayed), GOOD)
        twice = GOOD.replace(message, message * 2)
        self.assertEqual(without_replays(twice), twice)
        # A real second report is not taken for the part that was written.
        replayed = GOOD.replace(message, f"{message}{message[:15]}\n{REPLAYING}{message}")
        self.assertEqual(without_replays(replayed), twice)

    def test_the_wrong_cpu_path_fails(self):
        self.assert_all_fail(problems(GOOD, "LL/SC"), "the CPU uses LSE atomics, not LL/SC")

    def test_generic_code_does_not_pass_for_the_trap(self):
        self.assert_all_fail(problems(GENERIC, "LL/SC"), "the kernel's fast path is off")
        claims = "refcount: arm64 fast path, LL/SC atomics\n" + GENERIC
        warning = set(judge.TRIGGERS) - {judge.MISSING_PUT}
        self.assertEqual(
            problems(claims, "LL/SC"), dict.fromkeys(warning, "not raised by the trap")
        )

    def test_a_race_without_an_overlap_fails(self):
        self.assertEqual(list(problems(GOOD.replace("CPUs overlapped in", ""))), [judge.RACE])

    def test_a_log_that_stops_fails(self):
        cut = GOOD[: GOOD.index("attempting bad refcount_inc() from zero")]
        self.assertIn("did not run to its end", problems(cut)[TRIGGER])
        with self.assertRaisesRegex(Error, f"end marker is missing after step {TRIGGER}"):
            Log(cut).check_complete()
        self.assertEqual(len(problems("")), len(judge.TRIGGERS))

    def test_an_oops_is_named(self):
        with self.assertRaisesRegex(Error, "the kernel crashed: Internal error: Oops - BRK"):
            Log(OOPS).check_complete()

    def test_an_unknown_trigger_fails(self):
        found = problems(GOOD + "@@ step REFCOUNT_NEW\n@@ status 0\n")
        self.assertEqual(found, {"REFCOUNT_NEW": "no expected result"})
