# SPDX-License-Identifier: GPL-2.0
"""What the options change while they are off, and the generic code on x86-64."""

import re
import unittest
from dataclasses import replace

from harness import host
from harness.bench import measure
from harness.compiler import X86_GCC
from harness.kernel import source
from harness.kernel.build import Kernel, build, guest_module, module_sources, modules, prepare
from harness.kernel.disassembly import TOOLS
from harness.kernel.kernels import twin
from harness.postings import posting_of
from harness.table import table

from ..helpers.common import DEMO, SETTINGS, show, traps
from ..helpers.kernels import HOOKED, X86, at_commit


class OptionsOff(unittest.TestCase):
    USERS = (
        *("kernel/fork.o", "kernel/cred.o", "lib/kobject.o", "lib/percpu_counter.o", "mm/slub.o"),
        *("mm/page_alloc.o", "mm/vmalloc.o", "lib/fault-inject.o", "drivers/base/dd.o"),
        *("fs/dcache.o", "fs/inode.o", "fs/namei.o", "fs/libfs.o", "fs/super.o"),
        *("net/core/dev.o", "net/core/dst.o", "net/ipv4/fib_semantics.o"),
        *("drivers/base/power/runtime.o", "drivers/of/dynamic.o", "arch/arm64/kernel/head.o"),
        *("fs/file.o", "fs/file_table.o", "fs/open.o", "fs/namespace.o", "net/ipv4/route.o"),
        *("drivers/clk/clk.o", "drivers/regulator/core.o", "lib/refcount.o", "lib/stackdepot.o"),
        "arch/arm64/kvm/hyp/nvhe/page_alloc.nvhe.o",
    )

    def code(self, patches):
        kernel = Kernel(SETTINGS, "options-off", HOOKED)
        # A hook moves the lines below it, and ASSERT_RTNL() has its line as an operand.
        flags = "KCFLAGS=-Wno-builtin-macro-redefined -D__LINE__=1"
        at_commit(kernel, source.apply(SETTINGS, patches))(flags, *self.USERS)
        return host.run(f"{TOOLS}objdump", "-dr", *self.USERS, cwd=kernel.out)

    def test_the_history_the_ledger_and_lse_only_change_no_code(self):
        """Compare the series just before each option's patches and just after."""
        patches = source.patches(SETTINGS.patch_dir)
        history = [patch for patch in patches if "every-get-and-put" in patch.name]
        postings = (
            [p for p in patches if posting_of(p) == name] for name in ("ledger", "lse-only")
        )
        for own in (history, *postings):
            start = patches.index(own[0])
            before, after = (self.code(patches[:n]) for n in (start, start + len(own)))
            self.assertGreater(len(before), 1_000_000)
            self.assertTrue(before == after, own[0].name)


class Reconfigured(unittest.TestCase):
    def test_a_module_follows_the_options_of_its_folder(self):
        for fast in (True, False):
            kernel = prepare(replace(twin(DEMO, fast), name="reconfigured"))
            self.assertEqual(traps(guest_module(kernel, "failed_checks")), fast)


class CountsOnX86(unittest.TestCase):
    def counts(self, name, commit):
        """Link the benchmark with one version of lockref.c and of the refcount_t operations."""
        lockref = re.sub(r"(?m)^(EXPORT_SYMBOL|late_initcall).*", "", show(commit, "lib/lockref.c"))
        kbuild = "obj-m := both.o\nboth-y := main.o ops.o lockref.o\n"
        kbuild += "ccflags-y := -w -DNOTRACE -I$(srctree)/lib -include $(src)/plain.h\n"
        kbuild += "$(obj)/ops.o: NOSTDINC_FLAGS += -I$(src)/own\n"
        files = {
            "Kbuild": kbuild,
            "lockref.c": lockref,
            "plain.h": "#undef CONFIG_LOCK_EVENT_COUNTS\n",
        }
        files["own/linux/refcount.h"] = show(commit, "include/linux/refcount.h")
        files = module_sources("bench") | {file: text.encode() for file, text in files.items()}
        built = modules(build(X86), name, files)
        text = measure.counted(X86, "LL/SC", "ops", "step ops insmod both.ko", *built)
        counts = measure.counts(text)
        return {"{1} ({2})".format(*key): n for key, n in counts.items() if key[0] == "kernel"}

    def test_no_operation_is_longer(self):
        mainline = self.counts("x86-mainline", source.mainline(SETTINGS))
        tuning = self.counts("x86-tuning", source.commit_of(SETTINGS, "tuning"))
        series = self.counts("x86-core", source.commit_of(SETTINGS, "core"))
        # The running kernel has the out-of-line puts, and lockref is no part of that posting.
        own = (op for op in tuning if not re.match("lockref|dec_not_one|dec_and_lock", op))
        rows = [(op, mainline[op], tuning[op]) for op in own]
        print(f"\n{X86_GCC.version}\n{table(('operation', 'before', 'after'), rows)}")
        self.assertEqual([row for row in rows if row[2] != series[row[0]]], [])
        self.assertGreater(len(series), 24)
        self.assertLess(series["inc (function)"], mainline["inc (function)"])
        self.assertEqual({op: n for op, n in series.items() if n > mainline[op]}, {})
