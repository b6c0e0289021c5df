# SPDX-License-Identifier: GPL-2.0
"""The suites and LKDTM under other configurations, compilers, CPUs and architectures."""

import re
import unittest
from dataclasses import replace

from harness import host, judge, kernels
from harness.build import Kernel, build, guest_module, module_sources, modules
from harness.guest import Guest, program
from harness.settings import CPUS

from .. import test_reports
from ..support import (
    DEMO,
    SPLAT,
    SUITES,
    boot,
    check_ktap,
    check_suites,
    frames,
    on_base,
    on_both_paths,
    probe,
    suites_guest,
)
from ..test_reports import PAUTH, check_helpers
from .support import CLANG_19, CLANG_22, GCC, OFF, X86, gcc_15, variant


class RecipeWithOptionOff(test_reports.Recipe):
    kernel = OFF


class RecipeOnX86(test_reports.Recipe):
    # This machine has no entropy, so its hashed addresses are all alike.
    kernel, append = X86, f"{Guest.append} no_hash_pointers"


class Matrix(unittest.TestCase):
    def suites(self, kernel, append="", cpus=CPUS):
        logs = [suites_guest(kernel, cpu, append=append).run() for cpu in cpus.values()]
        for path, log in zip(cpus, logs, strict=True):
            check_suites(self, kernel, log, path)
        check_helpers(self, kernel)
        return logs

    def test_option_off(self):
        self.suites(OFF)

    def test_kasan_and_lockdep(self):
        kernel = variant("kasan+lockdep", GCC, "history")
        for log in self.suites(kernel, append="trace_event=refcount:*"):
            self.assertIn("Lock dependency validator", log.boot)
        for path in CPUS:
            log = boot(kernel, path, "freed", "step get insmod probe.ko bug=freed", probe(kernel))
            self.assertRegex(log.step("get"), r"BUG: KASAN: slab-use-after-free in probe_inc")
            self.assertEqual(judge.warnings_in(log.text), [])

    def test_clang_22_with_kcsan_and_64k_pages(self):
        kernel = variant("kcsan+64k", CLANG_22)
        for log in self.suites(kernel):
            self.assertRegex(log.boot, r"(?s)clang version 22\..*kcsan: enabled early")
        # Only the weak memory model sees barriers: a release, and the last put's acquire.
        weak = "KCFLAGS=-DCONFIG_KCSAN_WEAK_MEMORY=1"
        module = modules(build(kernel), "weak", module_sources("probe"), weak)[0]
        calls = host.run("aarch64-linux-gnu-objdump", "-dr", module)
        barriers = dict.fromkeys(("inc", "add", "inc_not_zero"), 0)
        barriers |= {"dec": 1, "dec_and_test": 2, "sub_and_test": 2}
        for name, count in barriers.items():
            body = re.search(rf"(?s)<probe_{name}>:\n(.*?)\n\n", calls)[1]
            self.assertIn("__kcsan_check_access", body, name)
            self.assertEqual(body.count("\t__tsan_atomic_signal_fence"), count, name)

    def test_gcc_15_with_preempt_rt_and_os(self):
        for log in self.suites(variant("rt+os", gcc_15(), "history")):
            self.assertRegex(log.boot, r"Linux version .* 15\.\d.*PREEMPT_RT")

    def long_term(self, base):
        kernel = kernels.demo(on_base(base))
        for log in self.suites(kernel):
            self.assertIn(f"Linux version {base}.", log.boot)
        report = boot(
            kernel, "LSE", "caller", "step bug insmod probe.ko bug=frameless", probe(kernel)
        )
        self.assertRegex(report.step("bug"), r"Call trace:\n probe_inc\+.*\n frameless\+")

    def without_lse(self, base):
        kernel = Kernel(on_base(base), "no-lse", (*kernels.TESTED, "matrix/no-lse"))
        self.suites(kernel)
        code = host.run("aarch64-linux-gnu-objdump", "-d", probe(kernel))
        self.assertEqual(("ldxr" in code, "ldadd" in code), (True, False))

    def test_no_lse_6_18(self):
        self.without_lse("6.18")

    def test_no_lse_6_12(self):
        self.without_lse("6.12")

    def test_linux_6_18(self):
        self.long_term("6.18")

    def test_linux_6_12(self):
        self.long_term("6.12")

    def test_pseudo_nmi(self):
        for log in self.suites(DEMO, append="irqchip.gicv3_pseudo_nmi=1"):
            self.assertIn("Pseudo-NMIs enabled", log.boot)

    @on_both_paths
    def test_a_trap_in_a_pseudo_nmi(self, path):
        module = guest_module(build(DEMO), "nmi")
        append = f"{Guest.append} irqchip.gicv3_pseudo_nmi=1 slab_debug=U"
        report = boot(DEMO, path, "nmi", "step nmi insmod nmi.ko", module, append=append).step(
            "nmi"
        )
        self.assertIn(f"nmi: trapped 1, count {judge.SATURATED}", report)
        self.assertEqual(judge.warnings_in(report), [judge.FROM_ZERO])
        self.assertEqual(len(SPLAT.findall(report)), 1)
        self.assertRegex(" ".join(frames(report)), "^get_in_nmi .*el1h_64_irq spin_with_irqs_off")
        self.assertRegex(report, r"(?s)is in slab nmi_bait .*Free path:.* nmi_init\+")

    def test_panic_on_warn(self):
        for cpu in CPUS.values():
            # The suites' warnings are suppressed, so it is LKDTM's first that panics.
            log = replace(suites_guest(DEMO, cpu), append="panic_on_warn=1").run()
            check_ktap(self, DEMO, log.boot, skips=1)
            for name in SUITES:
                check_ktap(self, DEMO, log.step(name))
            self.assertEqual(log.last_step(), f"step {judge.TRIGGERS[0]}")
            self.assertRegex(log.text, r"(?s)pc : lkdtm_.*Kernel panic .*: panic_on_warn set")

    def test_clang_19_and_no_bug(self):
        for log in self.suites(variant("no-bug", CLANG_19)):
            self.assertIn("clang version 19.", log.boot)

    def test_clang_19_with_lto_cfi_bti_and_scs(self):
        """Kconfig refuses BTI with Clang 21 and later."""
        logs = self.suites(variant("clang-hardened", CLANG_19), cpus={**CPUS, "LSE": PAUTH})
        self.assertIn("detected: Branch Target Identification", logs[0].boot)
        self.assertIn("clang version 19.", logs[0].boot)

    def test_pointer_authentication(self):
        script = "step keys /neighbours pac; step report insmod probe.ko bug=frameless; fire_all"
        files = [probe(DEMO), program(DEMO, "neighbours")]
        log = Guest(DEMO, PAUTH, "pauth", script, files).run().check_complete()
        self.assertIn("detected: Address authentication", log.boot)
        self.assertEqual(log.step("keys"), "off: listed 0 signs 0; on: listed 1 signs 1\n")
        self.assertRegex(log.step("report"), r"\nlr : frameless\+0x")
        self.assertEqual([v.problem for v in judge.judge(log, "LSE") if v.problem], [])
        self.assertNotRegex(log.text, r"\nlr : 0x")

    def test_x86_with_page_table_isolation(self):
        script = "step msr /neighbours; step symbol grep -w entry_SYSCALL_64 /proc/kallsyms"
        guest = suites_guest(X86, "Nehalem", script, "pti=on", program(X86, "neighbours"))
        log = guest.run()
        check_suites(self, X86, log, "LL/SC")
        check_helpers(self, X86)
        self.assertIn("page tables isolation: enabled", log.boot)
        self.assertEqual(log.step("msr").strip(), log.step("symbol").split()[0])
