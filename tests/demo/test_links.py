# SPDX-License-Identifier: GPL-2.0
"""The ledger on objects that hold others: it has to lead with the cause, or accuse nobody."""

import functools
import re
import unittest

from harness.kernel.build import build, guest_module

from ..helpers.common import DEMO, SETTINGS
from ..helpers.ledger import IDLE_SKIPPED, LEDGER, rank, suspects, verdicts

COMMIT = "echo {} > /sys/module/linked/parameters/bug"
REPEAT = "refcount_repeat.sh --runs 2 --wait 0.2 --patience 0 sh -c '{}'"
MOUNT = "mount -t tmpfs none /tmp/mount"
# A bug of guest/modules/linked, and how the title of its finding begins.
FOLLOWED = {
    "file": "file bug: more of these",
    "cred": "cred sh: more of these",
    "route": r"(route lo|\S+ object)[^:]*: its count rose",
    "clock": "clk_prepare linked: its count rose",
    "regulator": "regulator linked: its count rose",
    "mount": "mount none: its count rose",
    "session": r"(kmalloc-192|192-byte) object made by session_open\(\): more of these",
}
UNFOLLOWED = {
    "mm": ("mm_struct", COMMIT.format("mm")),
    "super": ("super_block", f"{MOUNT}; {COMMIT.format('super')}; umount /tmp/mount"),
}


def boot_with(name, cases, append=""):
    setup = f"insmod /linked.ko; ifconfig lo up; mkdir /tmp/mount; {MOUNT}; touch /tmp/mount/file"
    module = guest_module(build(DEMO), "linked")
    return verdicts(name, setup, cases, module, append=append, smp=1, accel=IDLE_SKIPPED)


def on_this_base(bugs):
    """The older bases follow neither files nor mounts, which these need."""
    return [bug for bug in bugs if SETTINGS.base == "7.3" or bug not in ("file", "mount", "mm")]


class Repeated(unittest.TestCase):
    @staticmethod
    @functools.cache
    def found():
        commands = {bug: COMMIT.format(bug) for bug in FOLLOWED}
        commands |= {bug: command for bug, (_, command) in UNFOLLOWED.items()}
        return boot_with("links", {bug: REPEAT.format(commands[bug]) for bug in commands})

    def test_the_cause_is_the_only_finding(self):
        for bug in on_this_base(FOLLOWED):
            with self.subTest(bug):
                verdict = self.found()[bug]
                self.assertEqual((verdict["problems"], len(verdict["findings"])), ([], 1))
                self.assertRegex(verdict["findings"][0]["title"], f"^{FOLLOWED[bug]}")
                self.assertEqual(rank(f"linked_{bug}", verdict), 1, verdict["log"])

    def test_a_holder_that_is_not_followed_accuses_nobody(self):
        for bug in on_this_base(UNFOLLOWED):
            with self.subTest(bug):
                verdict, kind = self.found()[bug], UNFOLLOWED[bug][0]
                self.assertEqual(suspects(verdict), [f"({kind})"], verdict["log"])
                self.assertIn(f"a leaked {kind} probably", verdict["findings"][0]["title"])


class Reports(unittest.TestCase):
    def test_the_kernels_complaint_leads_to_the_cause(self):
        steps = "; ".join(map(COMMIT.format, ("connect", "send", "send", "hang_up")))
        cases = {
            "supply": COMMIT.format("supply"),
            "send": f"echo 1 > /proc/sys/net/core/netdev_unregister_timeout_secs;{steps} & sleep 5",
        }
        found = boot_with("chain", cases, "refcount_ledger=all")
        for bug, verdict in found.items():
            self.assertEqual(rank(f"linked_{bug}", verdict), 1, verdict["log"])
        (finding,) = found["send"]["findings"]
        self.assertIn("session_open(): its count is still 2", finding["title"])
        self.assertEqual([each["object"] for each in finding["effects"]], ["net_device chain0"])

    def test_ten_thousand_objects_are_read_in_seconds(self):
        read = f"time -f 'took %e' grep -c ' life .* bytes=192 ' {LEDGER}"
        case = {"crowd": f"echo all > {LEDGER}; {COMMIT.format('crowd')}; {read}"}
        text = boot_with("crowd", case)["crowd"]["log"].read_text()
        count, seconds = re.search(r"(\d+)\ntook ([\d.]+)", text).groups()
        print(f"{count} objects in {seconds} s of the guest's time ...", end=" ")
        self.assertGreaterEqual(int(count), 10_000)
        self.assertLess(float(seconds), 10)
