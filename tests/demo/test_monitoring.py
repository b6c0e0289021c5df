# SPDX-License-Identifier: GPL-2.0
"""What an operator has: numbers to alert on, warnings that stay armed, and a policy."""

import re
import unittest
from collections import Counter

from harness.kernel import judge, source
from harness.kernel.guest import Guest, boot
from harness.series.survey import release_of

from ..helpers.common import DEMO, SETTINGS, on_both_paths, probe

# Unlike fire, this does not arm the warnings again.
PRELUDE = """
    again() { echo $1 > /sys/kernel/debug/provoke-crash/DIRECT; }
    numbers() { cd /sys/kernel; grep . refcount_saturate_count refcount/*; }
"""
SYSCTL = "/proc/sys/kernel/panic_on_refcount_uaf"

# An operation of failed_checks.ko, what the counter holds, the message, and what it counts as.
HELD = (
    ("inc", 0, judge.FROM_ZERO, "add_uaf"),
    ("inc", 0x7FFFFFFF, judge.OVERFLOW, "add_ovf"),
    ("inc", 0x80000001, judge.OVERFLOW, "add_ovf"),
    ("inc", 0x80400000, judge.OVERFLOW, "add_ovf"),
    ("inc", 0x80400001, judge.OVERFLOW, "add_uaf"),
    ("inc", 0xAAAAAAAA, judge.OVERFLOW, "add_uaf"),
    ("inc", 0xBFBFFFFF, judge.OVERFLOW, "add_uaf"),
    ("inc", 0xBFC00000, judge.OVERFLOW, "already_saturated"),
    ("inc", 0xC0400000, judge.OVERFLOW, "already_saturated"),
    ("inc", 0xC0400001, judge.OVERFLOW, "add_uaf"),
    ("inc_not_zero", 0x80000000, judge.OVERFLOW, "add_not_zero_ovf"),
    ("inc_not_zero", 0xFFFF0000, judge.OVERFLOW, "add_uaf"),
    ("dec", 1, judge.HIT_ZERO, "dec_leak"),
    ("dec", 0, judge.HIT_ZERO, "sub_uaf"),
    ("dec", 0x80000000, judge.HIT_ZERO, "add_ovf"),
    ("put", 0x80000001, judge.UNDERFLOW, "add_ovf"),
    ("put", 0xFFFFFFFF, judge.UNDERFLOW, "sub_uaf"),
    ("put_five", 3, judge.UNDERFLOW, "sub_uaf"),
    ("not_one", 0, judge.UNDERFLOW, "dec_not_one_uaf"),
    ("not_one", 0x80000000, judge.UNDERFLOW, "add_ovf"),
    ("old_inc", 0x7FFFFFFF, judge.OVERFLOW, "add_ovf"),
    ("old_inc", 0xAAAAAAAA, judge.OVERFLOW, "add_uaf"),
    ("old_dec", 1, judge.HIT_ZERO, "dec_leak"),
    ("old_dec", 0, judge.HIT_ZERO, "sub_uaf"),
)


def fail_from(op, start):
    load = f"insmod failed_checks.ko bug={op}_from start={start}"
    return f"rearm; step {op}-{start:x} {load}; rmmod failed_checks\n"


def numbers(text):
    found = re.findall(r"(?m)^(?:refcount/)?(\w+):(.*)", text)
    return {name: value for name, value in found if value != "0"}


class Fleet(unittest.TestCase):
    @on_both_paths
    def test_counts_by_kind_and_the_latest_site(self, path):
        triggers = ("INC_OVERFLOW", "INC_NOT_ZERO_OVERFLOW", "INC_ZERO", "DEC_ZERO", "EXTRA_PUT")
        script = f"""{PRELUDE}
            step clean numbers
            for name in {" ".join(triggers)} EXTRA_PUT INC_SATURATED; do again REFCOUNT_$name; done
            step lkdtm numbers
            insmod failed_checks.ko bug=busy_leak; rmmod failed_checks
            umount /sys/kernel/debug
            step busy numbers
            step release sh -c 'cd /sys/module/arm64_fast_refcount; cat version parameters/options'
        """
        log = boot(DEMO, path, "fleet", script, probe(DEMO))
        self.assertEqual(numbers(log.step("clean")), {})
        found = numbers(log.step("lkdtm"))
        self.assertRegex(found.pop("last_site"), r"^widget_owner[.+]")
        ones = ("add_ovf", "add_not_zero_ovf", "add_uaf", "dec_leak", "already_saturated")
        expected = dict.fromkeys(ones, "1") | {"sub_uaf": "2", "refcount_saturate_count": "7"}
        self.assertEqual(found, expected)

        found = numbers(log.step("busy"))
        self.assertRegex(found.pop("last_site"), r"^probe_inc\+.* \[failed_checks\]$")
        expected |= {"add_uaf": "2", "already_saturated": "2001", "refcount_saturate_count": "2008"}
        self.assertEqual(found, expected)

        release = release_of(source.patches(SETTINGS.patch_dir))
        self.assertIn(f"arm64-fast-refcount: release {release}\n", log.boot)
        options = ("ARM64_FAST_REFCOUNT", *(f"DEBUG_REFCOUNT_{n}" for n in ("EVENTS", "LEDGER")))
        self.assertEqual(log.step("release").split(), [release, *options])

    def test_the_counts_go_by_what_the_counter_held(self):
        script = "".join(f"{fail_from(*c[:2])}step n{n} numbers\n" for n, c in enumerate(HELD))
        for fast in (True, False):
            log, total = boot(DEMO, "LSE", "held", PRELUDE + script, probe(DEMO, fast)), Counter()
            for n, (op, start, message, name) in enumerate(HELD):
                self.assertEqual(judge.warnings_in(log.step(f"{op}-{start:x}")), [message])
                total.update((name, "refcount_saturate_count"))
                found = numbers(log.step(f"n{n}"))
                del found["last_site"]
                self.assertEqual(found, {k: str(v) for k, v in total.items()}, (op, hex(start)))

    def test_the_policy_goes_by_what_the_counter_held(self):
        harmless = "".join(fail_from(*case[:2]) for case in HELD if not case[3].endswith("uaf"))
        append = "panic_on_refcount_uaf"
        for op, start, message, _ in (case for case in HELD if case[3].endswith("uaf")):
            script, harmless = harmless + fail_from(op, start), ""
            log = Guest(DEMO, "LSE", "policy", script, [probe(DEMO)], append, smp=1).run()
            report = log.text.partition(f"@@ step {op}-{start:x}\n")[2]
            self.assertRegex(report, f"(?s){message}.*Kernel panic .*panic_on_refcount_uaf")

    def test_one_bug_does_not_silence_the_next(self):
        script = f"""{PRELUDE}
            step first insmod failed_checks.ko bug=busy_leak
            for name in EXTRA_PUT INC_OVERFLOW DEC_AND_TEST_NEGATIVE; do
                step $name again REFCOUNT_$name
            done
        """
        for fast in (True, False):
            log = boot(DEMO, "LSE", "silence", script, probe(DEMO, fast))
            # These three are what mainline prints for that bug.
            mainline = [judge.FROM_ZERO, judge.OVERFLOW, judge.UNDERFLOW]
            self.assertEqual(judge.warnings_in(log.step("first")), mainline)
            self.assertEqual(log.step("first").count("it was already saturated"), 2)
            later = ("EXTRA_PUT", "INC_OVERFLOW", "DEC_AND_TEST_NEGATIVE")
            found = [judge.warnings_in(log.step(name)) for name in later]
            self.assertEqual(found, [[judge.UNDERFLOW], [judge.OVERFLOW], []])

    def test_the_policy_by_sysctl_after_that_kind_has_warned(self):
        script = f"""{PRELUDE}
            [ $(cat {SYSCTL}) = 0 ] && again REFCOUNT_EXTRA_PUT && echo 1 > {SYSCTL}
            for name in INC_OVERFLOW DEC_ZERO DEC_AND_TEST_SATURATED; do again REFCOUNT_$name; done
            again WARNING
            step last again REFCOUNT_EXTRA_PUT
        """
        before, _, report = (
            Guest(DEMO, "LSE", "policy", script).run().text.partition("@@ step last")
        )
        self.assertIn("lkdtm_WARNING", before)
        whole = r"use-after-free\.\ncounter at .*Call trace.*end trace"
        self.assertRegex(
            report, f"(?s){whole}.*Kernel panic - not syncing: .*panic_on_refcount_uaf"
        )
