# SPDX-License-Identifier: GPL-2.0
"""Every kernel that make test-full builds. docs/testing.md says what each proves.

Options that do not exclude each other share a kernel, and so do compilers.
"""

import functools
from dataclasses import replace

from harness.kernel import compiler, kernels
from harness.kernel.build import Kernel
from harness.kernel.compiler import GCC, X86_GCC, Compiler
from harness.kernel.kernels import SMALL, TESTED

from ..support import DEMO, SETTINGS, on_base

CLANG_19, CLANG_22 = Compiler("-19"), Compiler("-22")


def matrix(*names):
    return tuple(f"matrix/{name}" for name in names)


MAINLINE, SERIES = (
    kernels.bench(SETTINGS, SETTINGS.compiler, side) for side in ("mainline", "series")
)
OFF = replace(kernels.twin(DEMO, fast=False), name=f"{DEMO.name}-off")
LSE_ONLY = Kernel(
    SETTINGS,
    "lse-only",
    (*TESTED, "lse-only", "atomic64", *matrix("kcsan", "64k", "kvm-efi")),
    CLANG_22,
)
HARDENED = Kernel(SETTINGS, "hardened", (*TESTED, *matrix("clang-hardened")), CLANG_19)
X86 = Kernel(
    SETTINGS, "x86", ("guest", "lean", "suites", "debug", "workload", *matrix("x86")), X86_GCC
)
LONG_TERM = {base: kernels.demo(on_base(base)) for base in ("6.18", "6.12")}
NO_BUG = Kernel(
    on_base("6.12"), "lse-only", (*SMALL, "suites", "lse-only", "atomic64", *matrix("no-bug")), GCC
)


@functools.cache
def checked():
    """This installs its compiler, so it is a function."""
    fragments = (*TESTED, "debug", "workload", *matrix("kasan", "lockdep", "rt", "os", "seccomp"))
    return Kernel(SETTINGS, "checked", fragments, compiler.gcc("15", SETTINGS.cache))
