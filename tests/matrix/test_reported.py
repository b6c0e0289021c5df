# SPDX-License-Identifier: GPL-2.0
"""Bugs from public reports, rebuilt in guest/modules/reported/ without a look at the ledger."""

import shlex
import unittest

from harness.host import ROOT
from harness.kernel.build import build, module_sources, modules
from harness.kernel.guest import Guest
from harness.kernel.scripts import repeater
from harness.kernel.targets import lines_of

from ..helpers.common import DEMO
from ..helpers.ledger import rank, suspects, verdict

# It counts in a plain int of its own, which no hook sees.
MISSED = ("audio_users",)


def cases():
    lines = lines_of(ROOT / "guest/modules/reported/cases")
    return [line.split(" | ", 3) for _, line in lines]


def judge(name, mode, command, bug):
    built = modules(build(DEMO), "reported", module_sources("reported"))
    if mode == "repeat":
        command = f"refcount_repeat.sh sh -c {shlex.quote(command)}"
    script = f"step load insmod /{name}.ko bug={bug}; ifconfig lo up; {command}"
    script += f"\nstep hits cat /sys/module/{name}/parameters/hits"
    append = "refcount_ledger=all" * (mode == "boot")
    log = Guest(DEMO, "LSE", f"{name}-{bug}", script, [*built, repeater(DEMO)], append, 2).run()
    log.step("load")
    return log, verdict(DEMO, log.where)


class Reported(unittest.TestCase):
    def test_the_guilty_function_is_in_the_first_stack(self):
        for name, guilty, mode, command in cases():
            with self.subTest(name):
                log, found = judge(name, mode, command, 1)
                self.assertEqual(rank(guilty, found) == 1, name not in MISSED, log.where)

    def test_without_the_bug_there_is_no_finding(self):
        for name, _, mode, command in cases():
            with self.subTest(name):
                log, found = judge(name, mode, command, 0)
                self.assertRegex(log.step("hits"), r"(?m)^[1-9]\d*$")
                self.assertEqual(suspects(found), [], log.where)
