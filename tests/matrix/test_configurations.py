# SPDX-License-Identifier: GPL-2.0
"""The suites and LKDTM under other configurations, compilers, CPUs and architectures."""

import unittest
from dataclasses import replace

from harness import host
from harness.kernel import judge, kernels
from harness.kernel.build import build, guest_module, prepare
from harness.kernel.disassembly import TOOLS
from harness.kernel.guest import Guest, boot, program
from harness.kernel.log import SPLAT
from harness.settings import CPUS

from ..helpers.checks import Recipe, check_defconfig, check_helpers, check_soak, refcount_bench
from ..helpers.common import DEMO, PAUTH, commit, frames, on_both_paths, probe
from ..helpers.kernels import HARDENED, LONG_TERM, OFF, X86, checked
from ..helpers.ledger import LEDGER, blamed
from ..helpers.suites import KUNIT, SUITES, check_ktap, check_lkdtm, check_suites, suites_guest


def suites(case, kernel, append="", cpus=CPUS):
    logs = [suites_guest(kernel, cpu, append=append).run() for cpu in cpus.values()]
    for path, log in zip(cpus, logs, strict=True):
        check_suites(case, kernel, log, path)
    check_helpers(case, kernel)
    return logs


def check_ledger(case, kernel):
    _, findings = blamed(f"fire {judge.EXTRA_PUT}", "refcount_ledger=widget_owner", kernel=kernel)
    case.assertRegex(findings, r"^#1 .*\n.* put  widget_careless_user")
    case.assertRegex(findings, "freed by .*widget_honest_user")


class Checked(unittest.TestCase):
    """GCC 15 with KASAN, lockdep, PREEMPT_RT, -Os and the debugging aids."""

    def test_suites_with_the_history(self):
        for log in suites(self, checked(), "trace_event=refcount:*"):
            self.assertRegex(log.boot, r"(?s)Linux version .* 15\.\d.*PREEMPT_RT.*Lock dependency")

    @on_both_paths
    def test_kasan_sees_a_get_on_a_freed_object(self, path):
        _, report = commit("freed", probe(checked()), checked(), path)
        self.assertIn("BUG: KASAN: slab-use-after-free in probe_inc", report)
        self.assertEqual(judge.warnings_in(report), [])

    def test_kasan_has_the_ledger_print_a_freed_object(self):
        script = "insmod planted.ko; echo after_free > /sys/module/planted/parameters/bug"
        module = guest_module(build(checked()), "planted")
        log, findings = blamed(script, "refcount_ledger=planted_maker", module, kernel=checked())
        self.assertIn("BUG: KASAN: slab-use-after-free in planted_after_free", log.text)
        self.assertRegex(findings, r"(?s)^#1 .* used after it was freed.*freed by .*planted_after")

    def test_the_ledger_is_clean(self):
        kernel = build(checked())
        script = f"""
            ifconfig lo up; step load /oldbugs load 5
            insmod unbalanced.ko; rmmod unbalanced
            cat {LEDGER} > /dev/null; echo key_alloc > {LEDGER}; /oldbugs load 2; echo > {LEDGER}
        """
        files = program(kernel, "oldbugs"), guest_module(kernel, "unbalanced")
        append = "refcount_ledger=all"
        log, findings = blamed(script, append, *files, kernel=kernel)
        log.step("load")
        self.assertRegex(log.boot, r"(?s)PREEMPT_RT.*Lock dependency.*")
        self.assertIn("KernelAddressSanitizer initialized", log.boot)
        self.assertRegex(findings, r"^#1 .* a check failed.*\n.*careless_ioctl")
        self.assertEqual(len(SPLAT.findall(log.text)), len(judge.warnings_in(log.text)), log.where)

    def test_soak_under_kasan(self):
        check_soak(self, checked(), 60)

    def test_refcount_bench_under_androids_seccomp_rules(self):
        script = "step glibc /user_abi android /bin/busybox true\n"
        script += "step ours sh -c '/user_abi android /usual --quick 2>&1 | grep shared'"
        files = refcount_bench(), program(checked(), "user_abi")
        log = boot(checked(), "LSE", "android", script, *files, smp=2)
        self.assertEqual(log.result("glibc")[0], 128 + 31)
        self.assertIn("get_put (shared by 2 CPUs)", log.step("ours"))


class OnX86(Recipe, unittest.TestCase):
    # This machine has no entropy, so its hashed addresses are all alike.
    kernel, append = X86, "no_hash_pointers"

    def test_suites_with_page_table_isolation(self):
        script = "step msr /user_abi; step symbol grep -w entry_SYSCALL_64 /proc/kallsyms"
        log = suites_guest(X86, "LL/SC", script, "pti=on", program(X86, "user_abi")).run()
        check_suites(self, X86, log, "LL/SC")
        check_helpers(self, X86)
        self.assertIn("page tables isolation: enabled", log.boot)
        self.assertEqual(log.step("msr").strip(), log.step("symbol").split()[0])


class LongTerm(unittest.TestCase):
    def check(self, base):
        kernel = LONG_TERM[base]
        for log in suites(self, kernel):
            self.assertIn(f"Linux version {base}.", log.boot)
        _, report = commit("frameless", probe(kernel), kernel)
        self.assertRegex(report, r"Call trace:\n probe_inc\+.*\n frameless\+")
        check_ledger(self, kernel)
        check_defconfig(self, kernel.settings)
        kernels.demo(kernel.settings).configure()

        # These kernels can be built without LSE, and such a module loads into any.
        twin = kernels.twin(kernel, True)
        twin = replace(twin, name="no-lse", fragments=(*twin.fragments, "matrix/no-lse"))
        module = guest_module(prepare(twin), "failed_checks")
        code = host.run(f"{TOOLS}objdump", "-d", module)
        self.assertEqual(("ldxr" in code, "ldadd" in code), (True, False))
        self.assertIn(f"inc from 0: {judge.SATURATED}", commit("frameless", module, kernel)[1])

    def test_linux_6_18(self):
        self.check("6.18")

    def test_linux_6_12(self):
        self.check("6.12")


class Matrix(unittest.TestCase):
    @on_both_paths
    def test_option_off(self, path):
        check_suites(self, OFF, suites_guest(OFF, path).run(), path)
        _, report = commit("frameless", probe(OFF, fast=True), OFF, path)
        self.assertRegex(report, rf"(?s)pc : probe_inc\+.*from 0: {judge.SATURATED}")

    def test_the_ledger_with_the_option_off(self):
        self.assertFalse(build(OFF).fast)
        check_ledger(self, OFF)

    def test_pseudo_nmi(self):
        for log in suites(self, DEMO, append="irqchip.gicv3_pseudo_nmi=1"):
            self.assertIn("Pseudo-NMIs enabled", log.boot)

    @on_both_paths
    def test_a_trap_in_a_pseudo_nmi(self, path):
        module = guest_module(build(DEMO), "nmi")
        append = "irqchip.gicv3_pseudo_nmi=1 refcount_ledger=all"
        log = boot(DEMO, path, "nmi", "step nmi insmod nmi.ko", module, append=append)
        report = log.step("nmi")
        self.assertIn(f"nmi: trapped 1, count {judge.SATURATED}", report)
        self.assertEqual(judge.warnings_in(report), [judge.FROM_ZERO])
        self.assertEqual(len(SPLAT.findall(report)), 1)
        self.assertRegex(" ".join(frames(report)), "^get_in_nmi .*el1h_64_irq spin_with_irqs_off")
        self.assertRegex(report, r"refcount_ledger: .* get failed .* at get_in_nmi")

    def test_panic_on_warn(self):
        for cpu in CPUS:
            # The suites' warnings are suppressed, so it is LKDTM's first that panics.
            log = replace(suites_guest(DEMO, cpu), append=f"{KUNIT} panic_on_warn=1").run()
            check_ktap(self, DEMO, log.boot, skips=1)
            for name in SUITES:
                check_ktap(self, DEMO, log.step(name))
            self.assertEqual(log.last_step(), f"step {judge.TRIGGERS[0]}")
            self.assertRegex(log.text, r"(?s)pc : lkdtm_.*Kernel panic .*: panic_on_warn set")

    def test_clang_19_with_lto_cfi_bti_and_scs(self):
        """Kconfig refuses BTI with Clang 21 and later."""
        logs = suites(self, HARDENED, cpus={**CPUS, "LSE": PAUTH})
        self.assertIn("detected: Branch Target Identification", logs[0].boot)
        self.assertIn("clang version 19.", logs[0].boot)

    def test_pointer_authentication(self):
        script = (
            "step keys /user_abi pac; step report insmod failed_checks.ko bug=frameless; fire_all"
        )
        files = [probe(DEMO), program(DEMO, "user_abi")]
        log = Guest(DEMO, PAUTH, "pauth", script, files).run().check_complete()
        self.assertIn("detected: Address authentication", log.boot)
        self.assertEqual(log.step("keys"), "off: listed 0 signs 0; on: listed 1 signs 1\n")
        self.assertRegex(log.step("report"), r"Call trace:\n probe_inc\+.*\n frameless\+0x")
        check_lkdtm(self, log, "LSE")
        self.assertNotRegex(log.text, r"\nlr : 0x")
