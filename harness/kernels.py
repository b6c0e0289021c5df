# SPDX-License-Identifier: GPL-2.0
"""The kernels that the make targets build."""

from dataclasses import replace

from .build import Kernel
from .compiler import GCC, Compiler
from .settings import Settings

SMALL = ("guest", "lean", "arm64")
TESTED = (*SMALL, "fast", "suites", "trap-suite")
# What the benchmarks compare, by the fragments that each adds to the baseline.
SIDES = {"stock": (), "off": (), "series": ("fast",), "lse-only": ("fast", "lse-only")}


def suffix(settings: Settings) -> str:
    compiler = settings.compiler
    return "-lse-only" * settings.lse_only + f"-{compiler.name}" * (compiler != GCC)


def demo(settings: Settings) -> Kernel:
    extra = ("lse-only", "atomic64") if settings.lse_only else ("history",)
    fragments = (*TESTED, "demo", *extra)
    return Kernel(settings, f"demo{suffix(settings)}", fragments, settings.compiler)


def custom(settings: Settings, series: bool = True) -> Kernel:
    """Return the kernel with the user's configuration."""
    name = ("custom" if series else "custom-stock") + suffix(settings)
    fragments = ("minimum", *(("fast", *["lse-only"] * settings.lse_only) if series else ()))
    return Kernel(settings, name, fragments, settings.compiler, series, settings.config)


def bench(settings: Settings, compiler: Compiler, side: str) -> Kernel:
    name = f"bench-{compiler.name}-{side}"
    return Kernel(settings, name, ("baseline", *SIDES[side]), compiler, side != "stock")


def twin(kernel: Kernel, fast: bool, compiler: Compiler | None = None) -> Kernel:
    """Return a patched kernel to prepare, not build. Its modules fit the kernel given."""
    compiler = compiler or kernel.compiler
    kept = [name for name in kernel.fragments if name not in ("fast", "trap-suite")]
    name = f"{kernel.name}-twin-{'on' if fast else 'off'}-{compiler.name}"
    fragments = (*kept, *["fast"] * fast)
    return replace(kernel, name=name, fragments=fragments, compiler=compiler, patched=True)
