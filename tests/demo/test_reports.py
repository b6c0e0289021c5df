# SPDX-License-Identifier: GPL-2.0
"""What a report says, from the trap and from the call, and where it leads."""

import re
import subprocess
import unittest

from harness import host
from harness.host import ROOT, Error
from harness.kernel import judge
from harness.kernel.disassembly import TOOLS
from harness.kernel.guest import Guest, boot, program
from harness.settings import CPUS

from ..helpers.checks import Recipe, check_helpers
from ..helpers.common import (
    COMPILERS,
    DEMO,
    PAUTH,
    PRELUDE,
    TRACING,
    commit,
    frames,
    on_both_paths,
    probe,
    stripped,
)

COUNT = "/sys/kernel/refcount_saturate_count"


def traced(bug, module):
    """Return what a bug of failed_checks.ko printed, and its events."""
    script = f"{PRELUDE}step bug load {bug}; step trace grep refcount_saturate {TRACING}/trace"
    log = boot(DEMO, "LSE", bug, script, module)
    return log.step("bug"), log.step("trace")


class Reports(unittest.TestCase):
    @on_both_paths
    def test_reports_from_a_module_that_is_not_gpl(self, path):
        script = f"""{PRELUDE}
            step clean cat /proc/sys/kernel/tainted {COUNT}
            step first load frameless
            step tainted cat /proc/sys/kernel/tainted {COUNT}
            step spent load frameless
            step other load init
            step rearmed again frameless
            step lkdtm fire REFCOUNT_DEC_ZERO
            step trace grep refcount_saturate {TRACING}/trace
            step count cat {COUNT}
            step user /user_abi brk
        """
        log = boot(DEMO, path, "reports", script, probe(DEMO), program(DEMO, "user_abi"))
        first = log.step("first")
        self.assertIn("module license 'Proprietary' taints kernel", first)
        self.assertRegex(first, r"counter at [0-9a-f]{16} held 0 \(0x00000000\)\n")
        self.assertRegex(first, r"\npc : probe_inc\+")
        self.assertRegex(first, judge.SYZKALLER)
        self.assertNotRegex(first, "brk|el1h_64_sync")
        taint_warn = 1 << 9
        states = [tuple(map(int, log.step(step).split())) for step in ("clean", "tainted")]
        self.assertEqual(
            [(taint & taint_warn, n) for taint, n in states], [(0, 0), (taint_warn, 1)]
        )

        warnings = {"first": [judge.FROM_ZERO], "spent": [], "other": [judge.HIT_ZERO]}
        for step, expected in {**warnings, "rearmed": [judge.FROM_ZERO]}.items():
            self.assertEqual(judge.warnings_in(log.step(step)), expected)
            self.assertIn(f"from 0: {judge.SATURATED}", log.step(step))
        self.assertRegex(log.step("other"), r"\npc : (probe_init|init_module)\+")

        kinds = re.findall(r"kind=(\w+) .* old=(\d) old_known=1", log.step("trace"))
        uaf, leak = ("add_uaf", "0"), ("dec_leak", "0")
        self.assertEqual(kinds, [uaf, uaf, leak, uaf, ("dec_leak", "1")])
        self.assertEqual(log.step("count"), "5\n")
        self.assertIn("site=lkdtm_REFCOUNT_DEC_ZERO+", log.step("trace"))
        self.assertEqual(log.step("user"), "signal 5 code 1\n")

    def test_a_count_that_is_idle_at_0_recovers(self):
        for fast in (True, False):
            report, trace = traced("idle", probe(DEMO, fast))
            self.assertIn("failed_checks: 100 naps", report)
            self.assertEqual(judge.warnings_in(report), [judge.UNDERFLOW] * 2)
            self.assertEqual(len(set(judge.WARNING.findall(report))), 2)
            self.assertEqual(trace.count("old=0 old_known=1"), 2)

    def test_the_out_of_line_puts(self):
        check_helpers(self, DEMO)

    def test_a_module_that_was_built_for_mainline(self):
        report, trace = traced("old_call", probe(DEMO))
        self.assertEqual(trace.count("old_known=0"), 6)
        # Each kind has a line and an offset of its own, as on mainline.
        lines, offsets = zip(*judge.WARNING.findall(report), strict=True)
        self.assertEqual((len(set(lines)), len(set(offsets))), (6, 6))

    def test_a_brk_that_does_not_decode_is_an_oops(self):
        bugs = {"old_trap": 0x2420, "no_such_operation": 0x7C20, "no_such_register": 0x643F}
        for bug, immediate in bugs.items():
            script, append = f"insmod failed_checks.ko bug={bug}", "oops=panic"
            log = Guest(DEMO, "LSE", "nonsense", script, [probe(DEMO)], append).run()
            self.assertEqual(judge.warnings_in(log.text), [])
            with self.assertRaisesRegex(Error, f"Oops - BRK: 00000000f200{immediate:x}"):
                log.check_complete()

    def test_a_plain_module_works_in_a_trapping_kernel(self):
        _, report = commit("frameless", probe(DEMO, False))
        self.assertRegex(report, rf"(?s)pc : refcount_report.*from 0: {judge.SATURATED}")

    def test_a_trapping_module_refers_to_the_handler_even_if_stripped(self):
        for tools in COMPILERS:
            needed = host.run(f"{TOOLS}nm", "-u", stripped(probe(DEMO, tools=tools), tools))
            self.assertIn(" arm64_refcount_trap\n", needed)

    def test_all_of_a_report_comes_before_panic_on_warn(self):
        append = "refcount_ledger=widget_owner panic_on_warn=1"
        log = Guest(DEMO, "LSE", "panic", f"fire {judge.EXTRA_PUT}", append=append).run()
        ledger = "refcount_ledger: .* free .*widget_honest_user.* end seen="
        self.assertRegex(log.text, f"(?s){ledger}.*held 0.*Kernel panic")

    def test_the_kernels_script_decodes_the_right_line(self):
        lines = (ROOT / "guest/modules/failed_checks/bugs.c").read_text().splitlines()
        wanted = next(n for n, line in enumerate(lines, 1) if "test(&stale->holders" in line)
        for tools in COMPILERS:
            module = probe(DEMO, tools=tools)
            _, report = commit("freed_slab", module)
            script = DEMO.src / "scripts/decode_stacktrace.sh"
            decoded = subprocess.run(
                [script, DEMO.out / "vmlinux", "auto", module.parent],
                input=report[report.index("Call trace") :],
                env=host.environment(dict([tools.variable.split("=", 1)])),
                capture_output=True,
                text=True,
            ).stdout
            self.assertRegex(decoded, rf"release_three\S* \(.*bugs\.c:{wanted}\b", tools)


class CallTraces(unittest.TestCase):
    EXPECTED = {
        "frameless": ["probe_inc", "frameless"],
        "between_calls": ["between_calls"],
        "before_call": ["before_call"],
        "before_warn_on": ["get_and_check", "before_warn_on"],
        "recursion": ["descend"] * 3 + ["recursion"],
        "after_recursion": ["ascend", "after_recursion"],
    }

    def test_have_every_caller_and_no_other(self):
        script = PRELUDE + "\n".join(f"step {bug} again {bug}" for bug in self.EXPECTED)
        for tools in COMPILERS:
            for cpu in (*CPUS, PAUTH):
                log = Guest(DEMO, cpu, "traces", script, [probe(DEMO, tools=tools)]).run()
                self.assertEqual("detected: Address authentication" in log.boot, cpu == PAUTH)
                for bug, expected in self.EXPECTED.items():
                    found = frames(log.check_complete().step(bug))
                    own = found[: found.index("do_one_initcall") - 1]
                    self.assertEqual(own, expected, (tools, cpu, found))


class DocumentedCommands(Recipe, unittest.TestCase):
    pass
