# SPDX-License-Identifier: GPL-2.0
"""CONFIG_ARM64_LSE_ONLY: what is left of LL/SC, and how a CPU without LSE is refused."""

import re
import time
import unittest
from dataclasses import replace
from pathlib import Path

from harness import host
from harness.kernel import judge
from harness.kernel.build import build, guest_module, module_sources, modules, prepare
from harness.kernel.debugger import PC, debug
from harness.kernel.disassembly import functions, symbols
from harness.kernel.guest import Guest, program
from harness.settings import CPUS

from ..helpers.common import DEMO, commit, instructions, probe, stripped, traps
from ..helpers.kernels import LSE_ONLY as KERNEL
from ..helpers.kernels import NO_BUG
from ..helpers.suites import check_suites, suites_guest

FIRMWARE = Path("/usr/share/qemu-efi-aarch64/QEMU_EFI.fd")
LSE = re.compile(r"(cas|swp|(ld|st)(add|clr|eor|set|[su]max|[su]min))\w* ")
MRS_ISAR0_X3 = 0xD5380603 - (1 << 32)


def loads_with_and_without_the_trap(case, kernel):
    """Whichever way a kernel is built, a module can bring the other refcount_t operations."""
    for fast in (False, True):
        module = probe(kernel, fast)
        code = instructions(functions(module))
        case.assertTrue(any(map(LSE.match, code)))
        case.assertEqual([insn for insn in code if re.match("lda?x[rp]", insn)], [])
        _, report = commit("frameless", module, kernel)
        case.assertIn(f"after inc from 0: {judge.SATURATED}", report)
        case.assertEqual("pc : probe_inc+" in report, fast and kernel.has("BUG"))
        case.assertEqual(traps(module), fast)


class LseOnly(unittest.TestCase):
    def suites(self, kernel):
        log = suites_guest(kernel, "LSE").run()
        check_suites(self, kernel, log, "LSE")
        self.assertIn("atomic64_test: passed", log.boot)
        self.assertIn(f"Linux version {kernel.settings.base}.", log.boot)
        loads_with_and_without_the_trap(self, kernel)

        code = functions(kernel.out / "vmlinux")
        storing = {f.name for f in code if any(re.match("stl?x[rp]", i) for i in f.code.values())}
        # KCSAN's functions wrap the compiler's own atomics, which the option does not touch.
        allowed = "futex|swp_handler|kpti|__idmap|scondary_cpu_wait|swap_desc|^__tsan_atomic"
        self.assertEqual({name for name in storing if not re.search(allowed, name)}, set())
        # No padding either.
        self.assertNotRegex("\n".join(instructions(code)), r"(?m)^swp.*\nnop\nnop\nnop")
        return log

    def test_clang_22_with_kcsan_and_64k_pages(self):
        self.assertRegex(self.suites(KERNEL).boot, r"(?s)clang version 22\..*kcsan: enabled early")
        # Only the weak memory model sees barriers: a release, and the last put's acquire.
        weak = "KCFLAGS=-DCONFIG_KCSAN_WEAK_MEMORY=1"
        module = modules(build(KERNEL), "weak", module_sources("failed_checks"), weak)[0]
        calls = host.run("aarch64-linux-gnu-objdump", "-dr", module)
        barriers = dict.fromkeys(("inc", "add", "inc_not_zero"), 0)
        barriers |= {"dec": 1, "dec_and_test": 2, "sub_and_test": 2}
        for name, count in barriers.items():
            body = re.search(rf"(?s)<probe_{name}>:\n(.*?)\n\n", calls)[1]
            self.assertIn("__kcsan_check_access", body, name)
            self.assertEqual(body.count("\t__tsan_atomic_signal_fence"), count, name)

    def test_on_6_12_without_the_trap_or_warnings(self):
        self.suites(NO_BUG)

    def test_no_trap_in_hyp_the_efi_stub_or_pi(self):
        code = functions(build(KERNEL).out / "vmlinux")
        for prefix in ("__efistub_", "__pi_", "__kvm_nvhe_"):
            own = [function for function in code if function.name.startswith(prefix)]
            self.assertTrue(own and not any(function.traps for function in own), prefix)

    def test_kexec_cannot_refuse_it(self):
        """It boots on a CPU with LSE, and on one without it is silent, as its page says."""
        for path in CPUS:
            files = program(DEMO, "user_abi"), build(KERNEL).image
            guest = Guest(DEMO, path, "kexec", "/user_abi kexec /Image", files, smp=1, timeout=30)
            # Without EFI, nothing keeps the new kernel off the old one's GICv3 tables.
            guest = replace(guest, accel=(*guest.accel, "-machine", "gic-version=2"))
            if path == "LSE":
                guest.run()
            else:
                self.assertRaisesRegex(host.Error, "hung", guest.run)
            before, bye, after = guest.read_log().text.partition("Bye!")
            self.assertEqual((bye, "Booting Linux" in after), ("Bye!", path == "LSE"))

    def test_hyp_starts(self):
        for mode in ("nvhe", "protected"):
            guest = Guest(KERNEL, "LSE", mode, "true", append=f"kvm-arm.mode={mode}")
            guest = replace(guest, accel=(*guest.accel, "-machine", "virtualization=on"))
            log = guest.run().check_complete()
            self.assertRegex(log.boot, "[nh]VHE mode initialized successfully")

    def test_hyp_uses_lse_and_nothing_does_before_the_mmu(self):
        vmlinux = build(KERNEL).out / "vmlinux"
        code = functions(vmlinux)
        using = [f for f in code if any(map(LSE.match, f.code.values()))]
        self.assertTrue(any(f.name.startswith("__kvm_nvhe_") for f in using))

        at = {name: address for name, address, _ in symbols(vmlinux)}
        identity_map = range(at["__idmap_text_start"], at["__idmap_text_end"])
        early = functions(
            vmlinux, "-D", f"--start-address={identity_map.start}", "-j", ".rodata.text"
        )
        early += [f for f in code if f.name.startswith(("__pi_", "__efistub_"))]
        self.assertIn("__enable_mmu", {f.name for f in early})
        self.assertEqual([f.name for f in early if any(map(LSE.match, f.code.values()))], [])

    def test_the_boot_cpu_is_parked(self):
        with debug(Guest(KERNEL, "LL/SC", "parked", "true", smp=1)) as debugger:
            debugger.connection.sendall(b"$c#63")
            time.sleep(3)
            debugger.ask_raw(b"\x03")
            # It runs at a physical address, and the image is aligned to 2 MB.
            offset = (debugger.register(PC) - debugger.address["__no_lse_support"]) % (2 << 20)
            self.assertLess(offset, 64)
            self.assertEqual(debugger.register(0).to_bytes(6, "big"), b"NO LSE")

    def test_a_secondary_stays_offline(self):
        """QEMU's CPUs are all alike, so hide LSE from the second where it reads the register."""
        guest = Guest(KERNEL, "LSE", "secondary", "step online nproc", append="nokaslr", smp=2)
        with debug(guest) as debugger:
            # QEMU loads the image 2 MB into RAM.
            check = debugger.address["__enable_mmu"] - debugger.address["_text"] + 0x40200000
            while debugger.word(check) != MRS_ISAR0_X3:
                check += 4
            self.assertTrue(debugger.run_to(check + 4))
            self.assertTrue(debugger.run_to(debugger.address["smp_init"]))
            self.assertTrue(debugger.run_to(check + 4))
            registers = debugger.ask("g")
            self.assertEqual(debugger.ask(f"G{registers[:48]}{'0' * 16}{registers[64:]}"), "OK")
            debugger.ask("c")
        log = guest.read_log().check_complete()
        self.assertIn("CPU1: does not support LSE atomics", log.boot)
        self.assertEqual(log.step("online"), "1\n")

    def test_the_efi_stub_says_why(self):
        if not FIRMWARE.exists():
            host.install("qemu-efi-aarch64")
        guest = Guest(KERNEL, "LL/SC", "efi", "true", smp=1, timeout=60)
        guest = replace(guest, accel=(*guest.accel, "-bios", str(FIRMWARE)))
        message = "This LSE-only kernel is not supported by your CPU"
        with debug(guest) as debugger:
            debugger.connection.sendall(b"$c#63")
            for _ in range(120):
                time.sleep(0.5)
                if message in guest.read_log().text:
                    break
        self.assertIn(message, guest.read_log().text)
        self.assertNotIn("Booting Linux on physical CPU", guest.read_log().text)

    def test_modules(self):
        # Each twin has its kernel's configuration in all else, so only the option can matter.
        twin = replace(DEMO, name="without-ll-sc", fragments=(*DEMO.fragments, "lse-only"))
        module = stripped(guest_module(prepare(twin), "failed_checks"))
        status, text = commit("frameless", module, DEMO, "LL/SC")
        self.assertNotEqual(status, 0)
        self.assertIn("Unknown symbol arm64_lse_only", text)

        fragments = tuple(name for name in KERNEL.fragments if name != "lse-only")
        twin = replace(KERNEL, name="with-ll-sc", fragments=fragments)
        module = guest_module(prepare(twin), "failed_checks")
        self.assertIn("after inc from 0", commit("frameless", module, KERNEL)[1])
