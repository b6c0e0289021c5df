# SPDX-License-Identifier: GPL-2.0
"""The series next to the stock kernel: objects, modules, and the two generic faults."""

import re
import sys
import unittest
from dataclasses import replace

from harness import bench, host, judge, source
from harness.build import build, module_sources, modules
from harness.disassembly import TRAP, functions
from harness.guest import COUNTED, Guest
from harness.judge import INT_MAX, INT_MIN, SATURATED
from harness.kernels import DEMO, OFF, STOCK, X86

from ..support import boot, has_acquire, on_both_paths, probe

LOAD = "step load insmod probe.ko bug="


def twin(kernel, fast):
    """Return the patched tree with a kernel's configuration, but for the one option."""
    kept = [f for f in kernel.fragments if f not in ("fast", "trap-suite")]
    name = f"{kernel.name}-twin-{'on' if fast else 'off'}"
    other = replace(kernel, name=name, fragments=(*kept, *["fast"] * fast), patched=True)
    other.configure()
    other.make("modules_prepare", log="prepare")
    return other


class MixedModules(unittest.TestCase):
    def load(self, kernel, fast):
        module = modules(
            twin(kernel, fast), "probe", module_sources("probe"), "KBUILD_MODPOST_WARN=1"
        )[0]
        code = functions(module, "--disassemble=probe_inc")[0].code
        self.assertEqual(any(map(TRAP.match, code.values())), fast)
        return boot(kernel, "LSE", "mixed", LOAD + "frameless", module)

    def test_plain_module_in_a_trapping_kernel(self):
        report = self.load(DEMO, fast=False).step("load")
        self.assertRegex(report, rf"(?s)pc : refcount_warn_saturate\+.*from 0: {SATURATED}")

    def test_trapping_module_in_a_plain_kernel(self):
        report = self.load(OFF, fast=True).step("load")
        self.assertRegex(report, rf"(?s)pc : probe_inc\+.*from 0: {SATURATED}")

    def test_trapping_module_is_refused_by_a_stock_kernel(self):
        status, text = self.load(STOCK, fast=True).result("load")
        self.assertNotEqual(status, 0)
        self.assertIn("Unknown symbol refcount_brk_handler", text)


class GenericFaults(unittest.TestCase):
    def results(self, kernel, path):
        text = boot(kernel, path, "generic", LOAD + "generic", probe(kernel)).step("load")
        found = re.findall(r"from (\S+): returns (\d), leaves (\S+)", text)
        return [tuple(map(int, row)) for row in found], judge.warnings_in(text)

    @on_both_paths
    def test_are_in_stock_and_not_in_the_series(self, path):
        faults = [(INT_MAX, 0, INT_MAX), (SATURATED, 0, SATURATED)] * has_acquire()
        faults += [(0, 1, 0), (INT_MIN, 1, INT_MAX), (-1, 1, -2)]
        self.assertEqual(self.results(STOCK, path), (faults, [judge.UNDERFLOW]))
        fixed = [(start, 1, SATURATED) for start, _, _ in faults]
        warnings = [judge.OVERFLOW] * has_acquire() + [judge.UNDERFLOW]
        self.assertEqual(self.results(DEMO, path), (fixed, warnings))


class OptionOff(unittest.TestCase):
    def test_callers_compile_as_in_stock(self):
        def dump(kernel, name):
            return host.run("aarch64-linux-gnu-objdump", "-dr", name, cwd=kernel.out)

        objects = host.run("aarch64-linux-gnu-ar", "t", "vmlinux.a", cwd=build(STOCK).out).split()
        listing = host.run("aarch64-linux-gnu-nm", "-Au", *objects, cwd=STOCK.out)
        callers = set(re.findall(r"(?m)^(\S+): +U refcount_warn_saturate$", listing))
        # It has new triggers. No caller of the fixed _acquire forms is in this configuration.
        callers.remove("drivers/misc/lkdtm/refcount.o")
        self.assertGreater(len(callers), 50)
        off = twin(STOCK, fast=False)
        off.make(*callers, log="callers")
        self.assertEqual([name for name in callers if dump(off, name) != dump(STOCK, name)], [])


class LockrefOnX86(unittest.TestCase):
    def counts(self, name, commit):
        """Link the benchmark with one version of lockref.c."""
        code = source.git(source.store(), "show", f"{commit}:lib/lockref.c")
        code = re.sub(r"(?m)^(EXPORT_SYMBOL|late_initcall).*", "", code)
        kbuild = "obj-m := both.o\nboth-y := bench.o lockref.o\n"
        kbuild += "ccflags-y := -w -I$(srctree)/lib -include $(src)/plain.h\n"
        files = {"Kbuild": kbuild, "lockref.c": code + "\n"}
        files["plain.h"] = "#undef CONFIG_LOCK_EVENT_COUNTS\n"
        files = module_sources("bench") | {file: text.encode() for file, text in files.items()}
        script = "step ops insmod both.ko"
        guest = Guest(
            X86, "Nehalem", name, script, modules(build(X86), name, files), smp=1, accel=COUNTED
        )
        counts = bench.counts(guest.run().check_complete().step("ops"))
        return {op: n for (_, op, _), n in counts.items() if op.startswith("lockref")}

    def test_no_operation_is_longer(self):
        stock, series = (
            self.counts("lockref-stock", source.stock()),
            self.counts("lockref-series", source.patched()),
        )
        print(
            *(f"      {op}: {stock[op]} -> {series[op]}" for op in stock), sep="\n", file=sys.stderr
        )
        self.assertEqual(len(stock), 6)
        self.assertEqual([op for op in stock if series[op] > stock[op]], [])
