# SPDX-License-Identifier: GPL-2.0
"""Every kernel that the harness builds."""

from pathlib import Path

from .build import Kernel

SMALL = ("guest", "lean", "arm64")
TESTED = (*SMALL, "fast", "suites", "trap-suite")

DEMO = Kernel("demo", (*TESTED, "demo", "history"))
STOCK = Kernel("stock", SMALL, patched=False)
OFF = Kernel("off", (*SMALL, "suites"))
X86 = Kernel("x86", ("guest", "lean", "suites", "matrix/x86"), arch="x86_64")
# Only the long-term kernels can be built without LSE.
NO_LSE = Kernel("no-lse", (*DEMO.fragments, "matrix/no-lse"))
# Options that have nothing to do with each other share a build.
VARIANTS = {
    name: Kernel(name, (*TESTED, *(f"matrix/{part}" for part in name.split("+"))), clang=clang)
    for name, clang in {
        "kasan+lockdep": False,
        "kcsan+64k": False,
        "rt+os": False,
        "no-bug": True,
        "clang-hardened": True,
    }.items()
}


def custom(config: Path, series: bool = True) -> Kernel:
    name = "custom" if series else "custom-stock"
    return Kernel(name, ("minimum", *("fast",) * series), patched=series, start=config)


def bench(compiler: str, series: bool, apparmor: bool = False) -> Kernel:
    name = f"bench-{compiler}{'-apparmor' * apparmor}-{'series' if series else 'stock'}"
    fragments = ("baseline", *("lean", "apparmor") * apparmor, *("fast",) * series)
    return Kernel(name, fragments, patched=series, clang=compiler == "clang")
