# SPDX-License-Identifier: GPL-2.0
"""The kernels that the make targets build."""

from dataclasses import replace

from ..compiler import GCC, Compiler
from ..host import ROOT
from ..settings import Settings
from .build import WITH_OPTIONS, Kernel

SMALL = ("guest", "lean", "arm64")
TESTED = (*SMALL, "fast", "suites", "trap-suite")
# What the benchmarks compare, by the fragments that each adds to the baseline.
SIDES = {
    "mainline": (),
    "off": (),
    "core": ("fast",),
    "series": ("fast",),
    "unchecked": (),
    "lse-only": ("fast", "lse-only"),
}


def as_asked(settings: Settings, name: str, *fragments: str) -> Kernel:
    """Add what LSE_ONLY=, CONFIG=, OPTIONS= and the choice of compiler ask for."""
    compiler, lse_only = settings.compiler, ("lse-only",) * settings.lse_only
    name = "-".join((name, *lse_only, *[compiler.name] * (compiler != GCC)))
    kernel = Kernel(settings, name, (*fragments, *lse_only), compiler, start=settings.config)
    if settings.options:
        return replace(kernel, name=name + WITH_OPTIONS, options=settings.options)
    return kernel


def demo(settings: Settings) -> Kernel:
    if settings.config:
        return as_asked(settings, "custom", "minimum", "fast", *["ledger"] * bool(settings.module))
    return as_asked(settings, "demo", *TESTED, "demo", "debug", "faults", "workload")


def hunt(settings: Settings) -> Kernel:
    own = ("hunt-custom", "minimum") if settings.config else ("hunt", *SMALL, "hunt")
    return as_asked(settings, *own, "fast", "ledger", "faults")


def unpatched(kernel: Kernel) -> Kernel:
    """Return mainline with the same configuration, less the options of the series."""
    return replace(kernel, name=f"{kernel.name}-mainline", tree="mainline")


def bench(settings: Settings, compiler: Compiler, side: str) -> Kernel:
    name, fragments = f"bench-{compiler.name}-{side}", ("baseline", *SIDES[side])
    headers = ROOT / "bench/unchecked" if side == "unchecked" else None
    tree = side if side in ("mainline", "core") else "patched"
    return Kernel(settings, name, fragments, compiler, tree, headers=headers)


def twin(kernel: Kernel, fast: bool, compiler: Compiler | None = None) -> Kernel:
    """Return a patched kernel to prepare, not build. Its modules fit the kernel given."""
    compiler = compiler or kernel.compiler
    kept = [name for name in kernel.fragments if name not in ("fast", "trap-suite")]
    name = f"{kernel.name}-twin-{'on' if fast else 'off'}-{compiler.name}"
    fragments = (*kept, *["fast"] * fast)
    return replace(kernel, name=name, fragments=fragments, compiler=compiler, tree="patched")
