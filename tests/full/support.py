# SPDX-License-Identifier: GPL-2.0
"""The kernels that only the slow tests build."""

from harness import compiler, kernels
from harness.build import Kernel
from harness.compiler import GCC, X86_GCC, Compiler

from ..support import SETTINGS

CLANG_19, CLANG_22 = Compiler("-19"), Compiler("-22")
OFF = Kernel(SETTINGS, "off", (*kernels.SMALL, "suites", "history"), SETTINGS.compiler)
X86 = Kernel(SETTINGS, "x86", ("guest", "lean", "suites", "matrix/x86", "history"), X86_GCC)


def gcc_15():
    return compiler.gcc_15(SETTINGS.cache)


def variant(name, tools=GCC, *extra):
    """Options that have nothing to do with each other share a build, and so do compilers."""
    parts = (f"matrix/{part}" for part in name.split("+"))
    return Kernel(SETTINGS, name, (*kernels.TESTED, *parts, *extra), tools)
