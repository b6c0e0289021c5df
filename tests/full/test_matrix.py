# SPDX-License-Identifier: GPL-2.0
"""The suites and LKDTM under other configurations, compilers, CPUs and architectures."""

import re
import unittest
from dataclasses import replace

from harness import host, judge
from harness.build import module_sources, modules
from harness.guest import CPUS, Guest, program
from harness.kernels import DEMO, NO_LSE, OFF, VARIANTS, X86

from ..support import SUITES, boot, check_ktap, check_suites, on_base, probe, suites_guest

PAUTH = "max,pauth-impdef=on"


class Matrix(unittest.TestCase):
    def suites(self, kernel, append="", cpus=CPUS):
        logs = [suites_guest(kernel, cpu, append=append).run() for cpu in cpus.values()]
        for path, log in zip(cpus, logs, strict=True):
            check_suites(self, kernel, log, path)
        return logs

    def test_option_off(self):
        self.suites(OFF)

    def test_kasan_and_lockdep(self):
        kernel = VARIANTS["kasan+lockdep"]
        for log in self.suites(kernel):
            self.assertIn("Lock dependency validator", log.boot)
        for path in CPUS:
            log = boot(kernel, path, "freed", "step get insmod probe.ko bug=freed", probe(kernel))
            self.assertRegex(log.step("get"), r"BUG: KASAN: slab-use-after-free in probe_inc")
            self.assertEqual(judge.warnings_in(log.text), [])

    def test_kcsan_and_64k_pages(self):
        kernel = VARIANTS["kcsan+64k"]
        for log in self.suites(kernel):
            self.assertIn("kcsan: enabled early", log.boot)
        # Only the weak memory model sees barriers: a release, and the last put's acquire.
        weak = "KCFLAGS=-DCONFIG_KCSAN_WEAK_MEMORY=1"
        module = modules(kernel, "weak", module_sources("probe"), weak)[0]
        calls = host.run("aarch64-linux-gnu-objdump", "-dr", module)
        barriers = dict.fromkeys(("inc", "add", "inc_not_zero"), 0)
        barriers |= {"dec": 1, "dec_and_test": 2, "sub_and_test": 2}
        for name, count in barriers.items():
            body = re.search(rf"(?s)<probe_{name}>:\n(.*?)\n\n", calls)[1]
            self.assertIn("__kcsan_check_access", body, name)
            self.assertEqual(body.count("\t__tsan_atomic_signal_fence"), count, name)

    def test_preempt_rt_and_os(self):
        for log in self.suites(VARIANTS["rt+os"]):
            self.assertIn("PREEMPT_RT", log.boot)

    def long_term(self, base):
        with on_base(base):
            for log in self.suites(DEMO) + self.suites(NO_LSE):
                self.assertIn(f"Linux version {base}.", log.boot)
            code = host.run("aarch64-linux-gnu-objdump", "-d", probe(NO_LSE))
            self.assertEqual(("ldxr" in code, "ldadd" in code), (True, False))

    def test_linux_6_18(self):
        self.long_term("6.18")

    def test_linux_6_12(self):
        self.long_term("6.12")

    def test_pseudo_nmi(self):
        for log in self.suites(DEMO, append="irqchip.gicv3_pseudo_nmi=1"):
            self.assertIn("Pseudo-NMIs enabled", log.boot)

    def test_panic_on_warn(self):
        for cpu in CPUS.values():
            # The suites' warnings are suppressed, so it is LKDTM's first that panics.
            log = replace(suites_guest(DEMO, cpu), append="panic_on_warn=1").run()
            check_ktap(self, DEMO, log.boot, skips=1)
            for name in SUITES:
                check_ktap(self, DEMO, log.step(name))
            self.assertEqual(log.last_step(), f"step {judge.TRIGGERS[0]}")
            self.assertRegex(log.text, r"(?s)pc : lkdtm_.*Kernel panic .*: panic_on_warn set")

    def test_clang_and_no_bug(self):
        self.suites(VARIANTS["no-bug"])

    def test_clang_with_lto_cfi_bti_and_scs(self):
        logs = self.suites(VARIANTS["clang-hardened"], cpus={**CPUS, "LSE": PAUTH})
        self.assertIn("detected: Branch Target Identification", logs[0].boot)

    def test_pointer_authentication(self):
        script = "step keys /neighbours pac; step report insmod probe.ko bug=frameless; fire_all"
        files = [probe(DEMO), program(DEMO, "neighbours")]
        log = Guest(DEMO, PAUTH, "pauth", script, files).run().check_complete()
        self.assertIn("detected: Address authentication", log.boot)
        self.assertEqual(log.step("keys"), "off: listed 0 signs 0; on: listed 1 signs 1\n")
        self.assertRegex(log.step("report"), r"\nlr : caller_of_frameless\+0x")
        self.assertEqual([v.problem for v in judge.judge(log, "LSE") if v.problem], [])
        self.assertNotRegex(log.text, r"\nlr : 0x")

    def test_x86_with_page_table_isolation(self):
        script = "step msr /neighbours; step symbol grep -w entry_SYSCALL_64 /proc/kallsyms"
        guest = suites_guest(X86, "Nehalem", script, "pti=on", program(X86, "neighbours"))
        log = guest.run()
        # To the judge, whatever does not announce LSE is LL/SC.
        check_suites(self, X86, log, "LL/SC")
        self.assertIn("page tables isolation: enabled", log.boot)
        self.assertEqual(log.step("msr").strip(), log.step("symbol").split()[0])
