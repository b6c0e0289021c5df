# SPDX-License-Identifier: GPL-2.0
"""A toolchain, named as Kbuild names it: by LLVM= or by CROSS_COMPILE=."""

import functools
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import host
from .host import Error, run, say

CROSS = "aarch64-linux-gnu-"


@dataclass(frozen=True)
class Compiler:
    llvm: str = ""
    cross: str = CROSS
    arch: str = "arm64"

    def llvm_tool(self, name: str) -> str:
        if self.llvm.endswith("/"):
            return self.llvm + name
        return name + self.llvm * self.llvm.startswith("-")

    @property
    def cc(self) -> str:
        return self.llvm_tool("clang") if self.llvm else f"{self.cross}gcc"

    @property
    def name(self) -> str:
        """Return a name for folders."""
        return Path(self.cc).name.removeprefix(CROSS)

    @property
    def variable(self) -> str:
        return f"LLVM={self.llvm}" if self.llvm else f"CROSS_COMPILE={self.cross}"

    @property
    def version(self) -> str:
        return run(self.cc, "--version").splitlines()[0]


GCC = Compiler()
X86_GCC = Compiler(cross="x86_64-linux-gnu-", arch="x86_64")


@functools.cache
def check(compiler: Compiler) -> None:
    """Install the compiler if Debian has it, and refuse it unless it is for arm64."""
    if compiler in (GCC, X86_GCC):
        return host.need(compiler.cc)
    tools = [compiler.llvm_tool(t) for t in ("clang", "ld.lld", "llvm-ar") if compiler.llvm]
    if re.fullmatch(r"1|-\d+", compiler.llvm):
        host.need(*tools)
    if missing := [tool for tool in tools or [compiler.cc] if not shutil.which(tool)]:
        raise Error(f"{compiler.variable}: there is no {missing[0]}")
    targets = run(compiler.cc, "--print-targets" if compiler.llvm else "-dumpmachine")
    if "aarch64" not in targets:
        raise Error(f"{compiler.variable}: {compiler.cc} does not compile for arm64")


def any_clang() -> Compiler:
    """Return the newest Clang that can build the option, or else one to install."""
    for version in range(40, 16, -1):
        if shutil.which(f"clang-{version}"):
            return Compiler(f"-{version}")
    plain = Compiler("1")
    if shutil.which(plain.cc) and int(run(plain.cc, "-dumpversion").split(".")[0]) >= 17:
        return plain
    return Compiler("-19")


def gcc_15(cache: Path) -> Compiler:
    """Debian 12 has no current GCC for arm64, but conda-forge has."""
    prefix = cache / "gcc-15"
    compiler = Compiler(cross=f"{prefix}/bin/aarch64-conda-linux-gnu-")
    if not Path(compiler.cc).exists():
        if not shutil.which("micromamba"):
            raise Error("GCC 15 comes from conda-forge; please install micromamba")
        say(f"installing GCC 15 in {prefix}")
        package = "gcc_impl_linux-aarch64=15.2.0"
        run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", package)
    return compiler


def named(word: str, asked: Compiler, cache: Path) -> Compiler:
    """Look up a word of COMPILERS. LLVM= or CROSS_COMPILE= says which "gcc" or "clang" is."""
    if word == "gcc":
        return GCC if asked.llvm else asked
    if word == "clang":
        return asked if asked.llvm else any_clang()
    return gcc_15(cache) if word == "gcc-15" else Compiler(word.removeprefix("clang"))
