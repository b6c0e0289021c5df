# SPDX-License-Identifier: GPL-2.0
"""The ledger on more bugs, without the trap, and on a load that we did not write."""

import re
import unittest

from harness import host
from harness.kernel import demo, soak
from harness.kernel.build import build, guest_module
from harness.kernel.guest import boot

from ..helpers.common import DEMO
from ..helpers.kernels import ALONE, X86_ALONE, checked
from ..helpers.ledger import (
    BUGS,
    BUSY,
    FOR_KASAN,
    THREE,
    check_clean,
    check_solves,
    suspects,
    verdicts,
)
from ..helpers.suites import KUNIT, check_ktap

# Of the kernel's own selftests, each a single file.
SELFTESTS = (
    *("proc/fd-002-posix-eq", "proc/thread-self", "proc/setns-dcache", "proc/proc-loadavg-001"),
    *("proc/proc-fsconfig-hidepid", "tmpfs/bug-link-o-tmpfile", "net/af_unix/unix_connect"),
    *("pidfd/pidfd_open_test", "clone3/clone3_clear_sighand", "mount/nosymfollow-test"),
)


class Ledger(unittest.TestCase):
    def test_three_more_leaks_are_solved(self):
        check_solves(self, DEMO, "LSE", [bug for bug in BUGS if bug not in THREE + FOR_KASAN])

    def test_two_early_frees_are_solved_with_kasan(self):
        check_solves(self, checked(), "LSE", FOR_KASAN)

    def test_alone_it_passes_its_suite_and_explains_mainlines_warning(self):
        script = "insmod unbalanced.ko; step report rmmod unbalanced"
        for kernel in (ALONE, X86_ALONE):
            with self.subTest(kernel.name):
                symbols = (build(kernel).out / "System.map").read_text()
                self.assertNotRegex(symbols, "refcount_(saturate_from|counts|brk_handler)")
                log = boot(kernel, "LSE", "suite", "", append=KUNIT)
                self.assertIn(" refcount_ledger\n", log.boot)
                check_ktap(self, kernel, log.boot)
                module, append = guest_module(kernel, "unbalanced"), "refcount_ledger=all"
                log = boot(kernel, "LSE", "report", script, module, append=append)
                self.assertRegex(log.step("report"), "(?s) end seen=1 .*refcount_t: underflow")
                self.assertRegex(demo.blame(kernel, log.where), "^#1 .*\n.*careless_ioctl")

    def test_kconfig_offers_it_only_where_stacks_are_sound(self):
        wanted = "DEBUG_KERNEL MMU DEBUG_REFCOUNT_LEDGER"
        for arch, more, offered in (
            *(("arm", "", True), ("riscv", "", True), ("x86_64", "", True)),
            *(("x86_64", "X86_FRED", False), ("powerpc", "", False), ("m68k", "", False)),
        ):
            with self.subTest(arch), host.scratch(DEMO.settings.cache, "kconfig") as out:
                lines = (f"CONFIG_{name}=y\n" for name in f"{wanted} {more}".split())
                (out / "wanted").write_text("".join(lines))
                options = f"O={out}", f"ARCH={arch}", f"KCONFIG_ALLCONFIG={out}/wanted"
                host.run("make", *options, "allnoconfig", cwd=DEMO.src)
                self.assertEqual("REFCOUNT_LEDGER=y" in (out / ".config").read_text(), offered)

    def test_three_bugs_are_solved_on_x86(self):
        check_solves(self, X86_ALONE, "LL/SC", THREE)

    def test_the_kernels_selftests_have_no_finding(self):
        folder = DEMO.src / "tools/testing/selftests"
        with host.scratch(DEMO.settings.cache, "selftests") as work:
            programs = [work / name.rpartition("/")[2] for name in SELFTESTS]
            for name, path in zip(SELFTESTS, programs, strict=True):
                flags = "-static", "-w", "-D_GNU_SOURCE=", "-I."
                host.run(f"{DEMO.cross}gcc", *flags, "-o", path, f"{name}.c", cwd=folder)
            commands = {path.name: f"/{path.name}" for path in programs}
            check_clean(self, "selftests", "ifconfig lo up", commands, *programs)

    def test_rounds_of_the_soak_have_no_finding(self):
        self.check_soak("soak", "")

    def test_nor_have_they_on_a_busy_machine(self):
        self.check_soak("soak-busy", BUSY)

    def check_soak(self, title, beside):
        files = soak.files(DEMO)
        repeat = "refcount_repeat.sh --runs 2 sh -c "
        repeat += "'step() {{ shift; \"$@\" || exit; }}; . /soak; soak 1 {}'"
        cases = {name: repeat.format(name) for name in soak.STRESSORS}
        results = verdicts(title, beside, cases, *files, memory=2048, timeout=1500)
        for name, found in results.items():
            with self.subTest(name):
                rounds = re.findall(rf"\b{name} +[1-9]\d* ", found["log"].read_text())
                self.assertGreaterEqual(len(rounds), 7, found["log"])
                self.assertEqual((found["problems"], suspects(found)), ([], []), found["log"])
