# SPDX-License-Identifier: GPL-2.0
"""The headers and the options, as other code and other configurations meet them."""

import re
import shlex
import unittest

from harness import host
from harness.host import Error
from harness.kernel import kconfig, source
from harness.kernel.build import Kernel
from harness.kernel.disassembly import functions

from ..helpers.common import COMPILERS, DEMO, SETTINGS, instructions, maker

GET = "#include <linux/refcount.h>\nvoid get(refcount_t *r);\n"
GET += "void get(refcount_t *r) { refcount_inc(r); }\n"


def compile_like(kernel, target, code, *flags):
    """Compile some code with the flags of one of a kernel's objects. Return what it became."""
    path = kernel.out / target
    record = path.with_name(f".{path.name}.cmd").read_text().splitlines()[0]
    words = shlex.split(record.partition(" := ")[2].partition(" ; ")[0])
    words = [word for word in words[: words.index("-c")] if not word.startswith("-Wp,-MMD")]
    host.run(*words, *flags, "-c", "-o", "like.o", "-xc", "-", cwd=kernel.out, feed=code)
    return functions(kernel.out / "like.o")


class Headers(unittest.TestCase):
    def test_code_that_runs_apart_from_the_kernel_gets_no_trap(self):
        kernel = Kernel(SETTINGS, "defconfig", ("fast",), SETTINGS.compiler, preset="defconfig")
        kernel.configure()
        apart = (
            *("arch/arm64/kvm/hyp/nvhe/page_alloc.nvhe.o", "arch/arm64/kernel/pi/map_range.o"),
            *("drivers/firmware/efi/libstub/arm64.o", "arch/arm64/kernel/vdso/vgettimeofday.o"),
        )
        kernel.make("lib/klist.o", *apart[:3])
        self.assertTrue(any(f.traps for f in compile_like(kernel, "lib/klist.o", GET)))
        for target in apart:
            code = compile_like(kernel, target, GET, "-w")
            self.assertTrue(any(insn.startswith("ldxr") for insn in instructions(code)), target)
            self.assertFalse(any(function.traps for function in code), target)

    def test_bpf_programs_may_define_asm_goto_away(self):
        clang = maker(DEMO, tools=next(tools for tools in COMPILERS if tools.llvm))
        self.assertTrue(clang.has("ARM64_REFCOUNT_ASM_GOTO"))
        code = "#include <linux/types.h>\n#undef asm_goto_output\n"
        code += '#define asm_goto_output(x...) asm volatile("nop")\n' + GET
        flags = ("-Werror", "-Wunused-label", "-Wno-uninitialized")
        self.assertTrue(compile_like(clang, "scripts/mod/empty.o", code, *flags))


class Options(unittest.TestCase):
    def test_the_all_configurations_keep_the_fallback(self):
        kernel = Kernel(SETTINGS, "all-config", (), SETTINGS.compiler)
        for target in ("allyesconfig", "allmodconfig"):
            kernel.make(target)
            self.assertTrue(kernel.fast, target)
            self.assertFalse(kernel.has("ARM64_LSE_ONLY"), target)

        # As a user turns it on, and as a configuration from before the choice has it.
        host.run(kernel.src / "scripts/config", "--enable", "ARM64_LSE_ONLY", cwd=kernel.out)
        for text in ((kernel.out / ".config").read_text(), "CONFIG_ARM64_LSE_ONLY=y\n"):
            (kernel.out / ".config").write_text(text)
            kernel.make("olddefconfig")
            self.assertTrue(kernel.has("ARM64_LSE_ONLY"))

    def test_a_users_configuration_is_judged_by_its_architecture(self):
        homes, tree = kconfig.homes(source.definitions(SETTINGS)), DEMO.src

        def verdict(path):
            try:
                kconfig.check_architecture(path, kconfig.options(path.read_text()), homes)
            except Error as error:
                return re.search(r"is for (\w+)", str(error))[1]
            return "arm64"

        ours = [*tree.glob("kernel/configs/*.config"), *tree.glob("arch/arm64/configs/*")]
        ours = [path for path in ours if not path.name.startswith("x86")]
        self.assertIn("kvm_guest.config", [path.name for path in ours])
        self.assertEqual({path.name for path in ours if verdict(path) != "arm64"}, set())
        for name in (
            *("riscv/configs/defconfig", "powerpc/configs/ppc64_defconfig"),
            *("x86/configs/x86_64_defconfig", "arm/configs/multi_v7_defconfig"),
            *("s390/configs/defconfig", "mips/configs/malta_defconfig"),
        ):
            self.assertEqual(verdict(tree / "arch" / name), name.partition("/")[0])
