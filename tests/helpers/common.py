# SPDX-License-Identifier: GPL-2.0
"""What several tests need."""

import functools
import os
import re
from dataclasses import replace

from harness import compiler, host, settings
from harness.kernel import kernels, source
from harness.kernel.build import build, guest_module, prepare
from harness.kernel.disassembly import functions
from harness.kernel.guest import boot
from harness.settings import CPUS

# The tests choose their own configurations.
SETTINGS = replace(settings.read(os.environ), config=None, lse_only=False, module=None)
DEMO = kernels.demo(SETTINGS)
# The demo kernel's compiler, and one that spells the branch on the flags the other way.
COMPILERS = (DEMO.compiler, compiler.GCC if DEMO.compiler.llvm else compiler.any_clang())

# For the top of a source that uses tracepoints, and so cannot have NOTRACE.
NO_HISTORY = "#undef CONFIG_DEBUG_REFCOUNT_EVENTS\n#undef CONFIG_DEBUG_REFCOUNT_LEDGER\n"
TRACING = "/sys/kernel/tracing"
PAUTH = "max,pauth-impdef=on"
PRELUDE = f"""
    load() {{ insmod failed_checks.ko bug=$1 && rmmod failed_checks; }}
    again() {{ rearm; load $1; }}
    echo 1 > {TRACING}/events/refcount/refcount_saturate/enable
"""


def on_both_paths(test):
    """Run a test method once for each kind of atomics."""

    @functools.wraps(test)
    def both(self):
        for path in CPUS:
            with self.subTest(path):
                test(self, path)

    return both


def on_base(base):
    """KERNEL= is for the base that was asked for. The others are downloaded."""
    return SETTINGS if base == SETTINGS.base else replace(SETTINGS, base=base, kernel=None)


def on_every_base(test):
    """Run a test method once for each base that has the whole series, with self.settings for it."""

    @functools.wraps(test)
    def each(self):
        for base in (b for b in settings.bases() if not settings.lacking(SETTINGS.patches / b)):
            with self.subTest(base):
                self.settings = on_base(base)
                test(self)

    return each


def show(commit, name):
    return source.stored(SETTINGS, "show", f"{commit}:{name}") + "\n"


def has_limited():
    """6.12 has no limited form, and so no fault in its acquire forms."""
    return "_limited_acquire" in show(source.mainline(SETTINGS), "include/linux/refcount.h")


def maker(kernel, fast=None, tools=None):
    """Return what builds modules for a kernel, with or without the option, by any compiler."""
    own = "fast" in kernel.fragments
    if fast in (None, own) and tools in (None, kernel.compiler):
        return build(kernel)
    return prepare(kernels.twin(kernel, own if fast is None else fast, tools))


def probe(kernel, fast=None, tools=None):
    return guest_module(maker(kernel, fast, tools), "failed_checks")


def traps(module):
    """Say whether a build of guest/modules/failed_checks has the fast path."""
    return bool(functions(module, "--disassemble=probe_inc")[0].traps)


def commit(bug, module, kernel=DEMO, path="LSE", **options):
    """Return the status and the output of a guest's insmod that commits a bug of that module."""
    script = f"step bug insmod failed_checks.ko bug={bug}"
    return boot(kernel, path, bug, script, module, **options).result("bug")


def stripped(module, tools=compiler.GCC):
    copy = module.parent / "stripped" / module.name
    copy.parent.mkdir(exist_ok=True)
    strip = tools.llvm_tool("llvm-strip") if tools.llvm else f"{tools.cross}strip"
    host.run(strip, "--strip-unneeded", "-o", copy, module)
    return copy


def instructions(code):
    return [insn for function in code for insn in function.code.values()]


def frames(report):
    """Return the functions of a report's call trace."""
    trace = re.search(r"(?s)Call trace:\n(.*?)---\[ end", report)[1]
    return re.findall(r"(?m)^ (\w+)[.+]", trace)
