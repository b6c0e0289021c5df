# SPDX-License-Identifier: GPL-2.0
"""Every kernel that the harness builds."""

from .build import Kernel

SMALL = ("guest", "lean", "arm64")
TESTED = (*SMALL, "fast", "suites", "trap-suite")

DEMO = Kernel("demo", (*TESTED, "demo"))
STOCK = Kernel("stock", SMALL, patched=False)
OFF = Kernel("off", (*SMALL, "suites"))
X86 = Kernel("x86", ("guest", "lean", "suites", "matrix/x86"), arch="x86_64")
VARIANTS = {
    **{
        name: Kernel(name, (*TESTED, f"matrix/{name}"))
        for name in ("kasan", "kcsan", "lockdep", "rt", "no-bug", "64k", "os")
    },
    "clang": Kernel("clang", TESTED, clang=True),
    "clang-hardened": Kernel("clang-hardened", (*TESTED, "matrix/clang-hardened"), clang=True),
}


def bench(compiler: str, series: bool, apparmor: bool = False) -> Kernel:
    name = f"bench-{compiler}{'-apparmor' * apparmor}-{'series' if series else 'stock'}"
    fragments = ("baseline", *("lean", "apparmor") * apparmor, *("fast",) * series)
    return Kernel(name, fragments, patched=series, clang=compiler == "clang")
