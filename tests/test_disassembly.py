# SPDX-License-Identifier: GPL-2.0
"""What QEMU cannot show by running the code: ordering, and where the traps are."""

import re
import unittest

from harness.build import build
from harness.disassembly import TRAP, functions, symbols
from harness.kernels import DEMO

from .support import has_acquire, probe

ATOMIC = re.compile(r"(ldadd|stadd|cas|ldx|ldax|stx|stlx|dmb|bl\b)")
RELAXED = {"ldadd", "ldxr", "stxr"}
RELEASE = {"ldaddl", "ldxr", "stlxr"}
EXPECTED = {
    "inc": RELAXED,
    "add": RELAXED,
    "dec": RELEASE,
    "dec_and_test": {*RELEASE, "dmb ishld"},
    "sub_and_test": {*RELEASE, "dmb ishld"},
    "inc_not_zero": {"cas", "ldxr", "stxr"},
    "add_not_zero": {"cas", "ldxr", "stxr"},
    "acquire": {"casa", "ldaxr", "stxr"},
    "limited": {"casa", "ldaxr", "stxr"},
}


def ordering_problems(module):
    """Compare the atomics, barriers and calls of guest/probe's functions with EXPECTED."""
    code = {f.name: list(f.code.values()) for f in functions(module)}
    problems = []
    for name, expected in EXPECTED.items():
        if "casa" in expected and not has_acquire():
            continue
        insns = code[f"probe_{name}"]
        found = {i if i.startswith("dmb") else i.split()[0] for i in insns if ATOMIC.match(i)}
        if found != expected:
            problems.append(f"{name} has {sorted(found)}")
        if any(re.match(r"ldadd\w* \w+, wzr", insn) for insn in insns):
            problems.append(f"{name} loads into wzr")
        if not any(map(TRAP.match, insns)):
            problems.append(f"{name} has no trap")
    return problems


class Disassembly(unittest.TestCase):
    def test_ordering(self):
        self.assertEqual(ordering_problems(probe(DEMO)), [])

    def test_where_the_traps_are(self):
        vmlinux = build(DEMO).out / "vmlinux"
        code, table = functions(vmlinux), symbols(vmlinux)
        address = {name: start for name, start, _ in table}
        extents = {(name, start): size for name, start, size in table}
        forbidden = [
            range(address[f"__{part}_text_start"], address[f"__{part}_text_end"])
            for part in ("hyp", "noinstr", "entry", "irqentry")
        ]
        self.assertTrue(all(forbidden), "a section to check is empty")
        foreign = ("__efistub_", "__pi_", "__kvm_nvhe_")
        for prefix in foreign:
            self.assertTrue(any(f.name.startswith(prefix) for f in code), prefix)

        sites = 0
        for name, insns in code:
            text = "\n".join(insns.values())
            if "<refcount_warn_saturate>" in text:
                self.assertRegex(name, "^refcount_dec_", "an inline operation makes a call")
            for at in (at for at, insn in insns.items() if TRAP.match(insn)):
                sites += 1
                self.assertFalse(name.startswith(foreign) or any(at in r for r in forbidden), name)
                self.assertLess(
                    at - min(insns), extents[name, min(insns)], f"past the end of {name}"
                )
                if not name.startswith(("refcount_test_trap_with", "refcount_trap_encodes")):
                    self.assertRegex(text, r"ldaddl? \w+, w\d|casa? ", f"{name} has only the trap")
        self.assertGreater(sites, 32 * 32 + 200)

    def test_no_trap_in_the_vdso(self):
        vdso = functions(build(DEMO).out / "arch/arm64/kernel/vdso/vdso.so.dbg")
        insns = [insn for function in vdso for insn in function.code.values()]
        self.assertGreater(len(insns), 100)
        self.assertEqual(list(filter(TRAP.match, insns)), [])
