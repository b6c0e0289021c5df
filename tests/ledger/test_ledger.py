# SPDX-License-Identifier: GPL-2.0
"""The ledger in a guest, judged by what scripts/refcount_blame.py makes of the console's log."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

from harness import host
from harness.host import ROOT
from harness.kernel import demo, judge
from harness.kernel.build import build, guest_module
from harness.kernel.guest import COUNTED, Guest, program
from harness.settings import CPUS

from ..support import DEMO, SETTINGS, boot, on_both_paths
from .support import BUGS, LEDGER, rank, reproduce, with_old_bugs

THREE = ("keyring", "mq_notify", "cad_pid")
# Whether kref_put() is inlined is up to the compiler.
CARELESS = r"#1  one put too many.*: (kref_put < )?careless_ioctl"


def check_solves(case, kernel, path, bugs, follow=lambda bug: "all"):
    for bug in bugs:
        log, findings = reproduce(kernel, path, bug, follow(bug))
        case.assertEqual("arm64 fast path" in log.boot, kernel.has("ARM64_FAST_REFCOUNT"))
        case.assertEqual(rank(bug, findings), 1, f"{bug}: {log.where}\n{findings}")


def blamed(script, append, *files, kernel=DEMO, **options):
    append = f"{Guest.append} {append}"
    log = boot(kernel, "LSE", "ledger", script, *files, append=append, **options)
    return log, demo.blame(kernel, Path(log.where))


class OldBugs(unittest.TestCase):
    @on_both_paths
    def test_three_are_solved(self, path):
        """One path follows every counter, and the other one type."""
        check_solves(self, DEMO, path, THREE, lambda bug: "all" if path == "LSE" else BUGS[bug][0])

    def test_an_early_free_that_ends_in_a_crash_and_not_in_a_report(self):
        script = """
            ifconfig lo up; /oldbugs load 5
            sleep 9 & echo $! > /proc/sys/kernel/cad_pid
            fire EXCEPTION
        """
        buggy, append = with_old_bugs(DEMO), "old_bug=cad_pid refcount_ledger=alloc_pid oops=panic"
        files, append = [program(buggy, "oldbugs")], f"{Guest.append} {append}"
        guest = Guest(buggy, CPUS["LSE"], "crash", script, files, append, timeout=60)
        self.assertRegex(guest.run().text, "(?s)state=doubted.*Kernel panic")
        self.assertEqual(judge.warnings_in(guest.read_log().text), [])
        self.assertEqual(rank("cad_pid", demo.blame(DEMO, guest.log_path)), 1, guest.log_path)

    def test_a_crash_after_one_too_many_of_a_usual_put(self):
        log, findings = reproduce(DEMO, "LSE", "tiocspgrp", before="export CRASH=1")
        self.assertRegex(log.text, "(?s)state=doubted.*Kernel panic")
        self.assertEqual(judge.warnings_in(log.text), [])
        self.assertEqual(rank("tiocspgrp", findings), 1, f"{log.where}\n{findings}")


class Ledger(unittest.TestCase):
    def careless(self):
        return guest_module(build(DEMO), "careless"), guest_module(DEMO, "visitor")

    def test_a_module_that_comes_and_goes_after_the_warning_is_spent(self):
        script = f"""
            fire REFCOUNT_EXTRA_PUT
            step off cat {LEDGER}
            step choose sh -c 'echo no_such_function careless_probe > {LEDGER}'
            insmod careless.ko; insmod visitor.ko; step report rmmod careless
            rmmod visitor; insmod visitor.ko
            step file cat {LEDGER}
            step stop sh -c 'echo off > {LEDGER}; insmod careless.ko; rmmod careless'
        """
        log, findings = blamed(script, "", *self.careless())
        self.assertIn("refcount_ledger: off", log.step("off"))
        self.assertIn("no function is called no_such_function", log.step("choose"))
        self.assertNotIn("WARNING", log.step("report"))
        self.assertRegex(findings, f"^{CARELESS} < ")
        self.assertNotRegex(findings, "#3|cut short")
        for step in ("report", "file"):
            self.assertRegex(log.step(step), r"op=put .* careless_ioctl\S* \[careless\]")
            self.assertNotIn("visitor", log.step(step))
        self.assertNotIn("refcount_ledger", log.step("stop"))

        lines = (ROOT / "guest/careless/careless.c").read_text().splitlines()
        culprit = next(n for n, line in enumerate(lines, 1) if "the culprit" in line)
        script = DEMO.src / "scripts/refcount_blame.py"
        env = dict([DEMO.compiler.variable.split("=", 1)])
        text = host.run(sys.executable, script, log.where, self.careless()[0], env=env)
        self.assertRegex(text, rf"careless_ioctl at \S*careless\.c:{culprit}\n")

    def test_a_leak_with_no_healthy_life(self):
        script = f"fire REFCOUNT_MISSING_PUT; sleep 2; cat {LEDGER}"
        _, findings = blamed(script, "refcount_ledger=widget_owner")
        self.assertRegex(findings, r"^#1  one put missing: widget_careless_user")

    def test_a_kernel_without_bugs_has_no_suspect(self):
        script = f"ifconfig lo up; step load /oldbugs load 100; sleep 2; cat {LEDGER}"
        log, findings = blamed(script, "refcount_ledger=all", program(DEMO, "oldbugs"))
        log.step("load")
        self.assertGreater(log.text.count(" state="), 1000)
        self.assertRegex(findings, r"^No suspect\. [^\n]*\n$")

    def test_memory_is_bounded_and_bad_sizes_are_named(self):
        append = "refcount_ledger=all refcount_ledger_size=12Q refcount_ledger_size=64K"
        log, findings = blamed(f"cat {LEDGER}", append)
        self.assertIn("the size must be from 64K to 2G", log.boot)
        self.assertLess(log.text.count(" state="), 200)
        self.assertRegex(findings, r"dropped [1-9]\d* lives and \d+ events")

    def test_its_cost(self):
        def instructions(append):
            script, files = "ifconfig lo up; step n /oldbugs load 20", [program(DEMO, "oldbugs")]
            append = f"{Guest.append} norandmaps {append}"
            log = boot(DEMO, "LSE", "cost", script, *files, append=append, smp=1, accel=COUNTED)
            return int(log.step("n").split()[-1])

        off, one, every = map(
            instructions, ("", "refcount_ledger=key_alloc", "refcount_ledger=all")
        )
        print(f"one type {one / off:.2f}x, all {every / off:.2f}x ...", end=" ")
        # Were the ledger off in all three, they would be equal.
        self.assertLess(off, min(one, every))
        self.assertLessEqual(one, 1.4 * off)
        self.assertLessEqual(every, 2.7 * off)

    def test_make_shell_with_a_users_module(self):
        with host.scratch(SETTINGS.cache, "my module") as work:
            (work / "careless.c").write_bytes((ROOT / "guest/careless/careless.c").read_bytes())
            (work / "Makefile").write_text("obj-m += careless.o\n")
            # This process holds the cache, so take the way in that make shell takes after that.
            code = (
                "import os; from harness import host, settings; from harness.kernel import demo;"
                "host.lock_cache = lambda cache: None; demo.shell(settings.read(os.environ))"
            )
            given = {"MODULE": str(work), "GIVEN": f"MODULE {os.environ.get('GIVEN', '')}"}
            with subprocess.Popen(
                [sys.executable, "-c", code],
                cwd=ROOT,
                env=os.environ | given | {"CONFIG": "", "LSE_ONLY": ""},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            ) as shell:
                self.assertTrue(any("Leave with exit" in line for line in shell.stdout))
                output = shell.communicate("insmod /careless.ko; rmmod careless; exit\n", 60)[0]
            self.assertRegex(output, CARELESS)
            self.assertEqual(
                sorted(path.name for path in work.iterdir()), ["Makefile", "careless.c"]
            )
