# SPDX-License-Identifier: GPL-2.0
"""What QEMU cannot show by running the code: ordering, and where the traps are."""

import re
import unittest

from harness import host
from harness.kernel.build import build, external
from harness.kernel.disassembly import TOOLS, alternatives, functions, symbols

from ..helpers.common import COMPILERS, DEMO, has_limited, maker, probe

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


def as_patched(module):
    """Return each function's instructions, and those that alternatives put into it."""
    found = functions(module, "-j", ".text")
    owner = {address: function.name for function in found for address in function.code}
    insns = {address: insn for function in found for address, insn in function.code.items()}
    # refcount_t's are one instruction long, and lie outside every function.
    owner |= {new: owner[site] for site, new in alternatives(module).items() if new}
    return {name: [insns[at] for at in insns if owner[at] == name] for name in owner.values()}


def ordering_problems(module):
    """Compare the atomics, barriers and calls of failed_checks.ko's functions with EXPECTED."""
    code = as_patched(module)
    problems = []
    for name, expected in EXPECTED.items():
        if name == "limited" and not has_limited():
            continue
        insns = code[f"probe_{name}"]
        found = {i if i.startswith("dmb") else i.split()[0] for i in insns if ATOMIC.match(i)}
        if found != expected:
            problems.append(f"{name} has {sorted(found)}")
        if any(re.match(r"ldadd\w* \w+, wzr", insn) for insn in insns):
            problems.append(f"{name} loads into wzr")
        if not any(f.traps for f in functions(module, f"--disassemble=probe_{name}")):
            problems.append(f"{name} has no trap")
    return problems


def inlined_at(tools, path, address):
    """Return the files and lines of an address, innermost first."""
    # binutils does not follow Clang's inlining.
    tool = tools.llvm_tool("llvm-addr2line") if tools.llvm else f"{tools.cross}addr2line"
    text = host.run(tool, "-i", "-e", path, hex(address))
    return re.findall(r"(?m)^(.*):(\d+)", text)


class Disassembly(unittest.TestCase):
    def test_ordering(self):
        for tools in COMPILERS:
            self.assertEqual(ordering_problems(probe(DEMO, tools=tools)), [], tools)

    def test_a_trap_and_the_address_before_it_have_the_operations_line(self):
        names = ["kernel/cred", "kernel/fork", "kernel/pid", "fs/super", "lib/kobject", "lib/klist"]
        files = {f"{n}.c": f'#include "{name}.c"\n'.encode() for n, name in enumerate(names)}
        objects = [f"{n}.o" for n in range(len(names))]
        kbuild = f"obj-y := {' '.join(objects)}\nccflags-y := -g -DNOTRACE -I$(srctree)\n"
        for tools in COMPILERS:
            kernel, sites = maker(DEMO, tools=tools), 0
            folder = external(kernel, "lines", files | {"Kbuild": kbuild.encode()}, *objects)
            # Linked, the sections have addresses of their own.
            path = folder / "linked"
            loosely = ("--noinhibit-exec", "--unresolved-symbols=ignore-all", "-zmuldefs")
            host.run(f"{TOOLS}ld", *loosely, "-o", path, *objects, cwd=folder)
            for function in functions(path):
                for at in function.traps:
                    sites += 1
                    here, before = (inlined_at(tools, path, a) for a in (at, at - 1))
                    self.assertEqual(here, before, function.name)
                    # In cold code GCC makes the operation a function, as on mainline.
                    if re.match(r"_*refcount_(inc|add|dec|sub)", function.name):
                        continue
                    file, line = next(p for p in here if not p[0].endswith("/refcount.h"))
                    text = (kernel.out / file).read_text().splitlines()[int(line) - 1]
                    # A macro has no line of its own.
                    self.assertRegex(text, r"refcount_(inc|add|dec|sub)|_group_info\(")
            self.assertGreater(sites, 30)

    def test_where_the_traps_are(self):
        vmlinux = build(DEMO).out / "vmlinux"
        code, table = functions(vmlinux), symbols(vmlinux)
        address = {name: start for name, start, _ in table}
        extents = {(name, start): size for name, start, size in table}
        forbidden = [
            range(address[f"__{part}_text_start"], address[f"__{part}_text_end"])
            for part in ("noinstr", "entry", "irqentry")
        ]
        self.assertTrue(all(forbidden), "a section to check is empty")

        sites = 0
        for function in code:
            name, insns = function
            text = "\n".join(insns.values())
            self.assertNotRegex(text, "<refcount_(warn_saturate|saturate_from)>", name)
            for at in function.traps:
                sites += 1
                self.assertFalse(any(at in r for r in forbidden), name)
                self.assertLess(at - min(insns), extents[name, min(insns)], name)
                if not name.startswith(("refcount_test_trap_with", "refcount_trap_encodes")):
                    self.assertRegex(text, r"lda?xr ", f"{name} has only the trap")
                    self.assertRegex(text, r"(mov|add) x29, sp", f"{name} has no frame record")
                    self.assertRegex(insns[at - 8], r"mov w\d+, #0xc0000000", name)
                    self.assertRegex(insns[at - 4], r"str w\d+, \[x\d+\]", name)
        self.assertGreater(sites, 32 * 32 + 200)
