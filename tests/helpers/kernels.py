# SPDX-License-Identifier: GPL-2.0
"""Every kernel that make test-full builds. docs/testing.md says what each proves.

Options that do not exclude each other share a kernel, and so do compilers.
"""

import contextlib
import functools
import multiprocessing
import os
import re
import shlex
import sys
from dataclasses import replace

from harness import compiler, host
from harness.compiler import GCC, X86_GCC, Compiler
from harness.kernel import kernels, source
from harness.kernel.build import Kernel, build, compile_kernel
from harness.kernel.kconfig import text_of
from harness.kernel.kernels import SMALL, TESTED
from harness.settings import CPUS

from .common import DEMO, SETTINGS, on_base

LSE = "arch/arm64/include/asm/atomic_lse.h"
LL_SC = "arch/arm64/include/asm/atomic_ll_sc.h"
COMMON = "include/linux/refcount.h"
PAGE = "Documentation/arch/arm64/refcount.rst"
# With these, every file that the series touches compiles.
HOOKED = (*TESTED, "workload", "faults", "matrix/kvm-efi", "matrix/hooked")
CLANG_19, CLANG_22 = Compiler("-19"), Compiler("-22")


MAINLINE, SERIES = (
    kernels.bench(SETTINGS, SETTINGS.compiler, side) for side in ("mainline", "series")
)
OFF = Kernel(SETTINGS, "off", (*SMALL, "suites", "debug"), SETTINGS.compiler)


def matrix(settings, name, tools, fragments, own):
    """The kernel's own fragments are in configs/matrix/."""
    return Kernel(settings, name, (*fragments, *(f"matrix/{each}" for each in own)), tools)


NO_LL_SC = ("lse-only", "atomic64")
LSE_ONLY = matrix(SETTINGS, "lse-only", CLANG_22, (*TESTED, *NO_LL_SC), ("kcsan", "64k", "kvm-efi"))
HARDENED = matrix(SETTINGS, "hardened", CLANG_19, TESTED, ["clang-hardened", "corruption"])
X86 = matrix(SETTINGS, "x86", X86_GCC, ("guest", "lean", "suites"), ["x86", "events"])
# These have PART=ledger and nothing else.
ALONE = replace(matrix(SETTINGS, "alone", GCC, SMALL, ["alone"]), tree="ledger")
X86_ALONE = replace(
    matrix(SETTINGS, "x86-alone", X86_GCC, ("guest", "lean", "workload"), ["x86", "alone"]),
    tree="ledger",
)
LONG_TERM = {
    base: Kernel(on_base(base), "suites", (*TESTED, "debug"), SETTINGS.compiler)
    for base in ("6.18", "6.12")
}
NO_BUG = matrix(on_base("6.12"), "lse-only", GCC, (*SMALL, "suites", *NO_LL_SC), ["no-bug"])
CORE = Kernel(SETTINGS, "core", (*SMALL, "fast", "core"), tree="core")


def kunit(tree, out, cpu, *options, action="run"):
    """Run the line as it stands in a tree's documentation, and return what it printed."""
    line = re.search(r"(?s)  (tools/testing/kunit/kunit.py.*?)\n\n", (tree / PAGE).read_text())[1]
    script, _, *words = shlex.split(line.replace("\\\n", "").replace(CPUS["LSE"], cpu))
    command = (sys.executable, "-B", script, action, *words, *options, f"--build_dir={out}")
    host.run_long("kunit.py", out / "kunit.log", *command, cwd=tree)
    return (out / "kunit.log").read_text()


@functools.cache
def core_with_kunit():
    """Return the kernel and kunit.py's verdicts. One more fragment adds what a guest needs."""
    host.need(*host.BASIC)
    fragment = CORE.out / "guest.kunitconfig"
    host.write_if_changed(fragment, text_of(CORE.wanted).encode())
    said = [kunit(CORE.src, CORE.out, cpu, f"--kunitconfig={fragment}") for cpu in CPUS.values()]
    return build(replace(CORE, start=CORE.out / ".config")), said


@functools.cache
def checked():
    """This installs its compiler, so it is a function."""
    tools, own = compiler.gcc("15", SETTINGS.cache), ("kasan", "lockdep", "rt", "os", "seccomp")
    return matrix(SETTINGS, "checked", tools, (*TESTED, "debug", "workload"), own)


@functools.cache
def whole_config(kernel):
    kernel.configure()
    (kernel.out / "configured").unlink()
    return (kernel.out / ".config").read_text()


def at_commit(kernel, commit, configure=True):
    """Return Kbuild for another commit, with as much of a kernel's configuration as that has."""
    make = functools.partial(kernel.make, src=source.checkout(SETTINGS, "each-patch", commit))
    if configure:
        (kernel.out / ".config").write_text(whole_config(kernel))
        make("olddefconfig")
    return make


def step_aside():
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    sys.stderr = open(os.devnull, "w")


@contextlib.contextmanager
def building_ahead():
    """Build the kernels, in the order of their first use, with the CPU time that the tests leave.

    A test's own build() waits for this one, and so reports what went wrong in it.
    """
    order = (DEMO, HARDENED, ALONE, X86_ALONE, checked(), LSE_ONLY, NO_BUG, MAINLINE, SERIES, X86)
    with multiprocessing.get_context("fork").Pool(1, step_aside) as builder:
        for kernel in (*order, LONG_TERM["6.12"], LONG_TERM["6.18"], OFF):
            kernel.configure()
            builder.apply_async(compile_kernel, (kernel, kernel.src))
        yield
