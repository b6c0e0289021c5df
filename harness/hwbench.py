# SPDX-License-Identifier: GPL-2.0
"""Link the kernel's own machine code into refcount-bench, which times it in user space."""

import json
from collections.abc import Mapping
from pathlib import Path

from . import host, kernels, source, worktree
from .build import Kernel, external, module_sources, prepare
from .compiler import CROSS
from .host import ROOT, run, say
from .settings import Settings

NAME = "refcount-bench"
# A build in guest/hwbench/kernel.c, and the kernel that it is compiled for.
BUILDS = {
    "mainline": "stock",
    "plain_c": "off",
    "series": "series",
    "lse_only": "lse-only",
    "counting": "series",
}
# Of sites.c, which makes 4096 sites and over 300 KB of code for each candidate.
COPIES = 128
FLAGS = {"counting": "-DCOUNT_RETRIES"}
SYMBOLS = ("ops", "bound", "lse_cap")


def compile_build(kernel: Kernel, name: str, flags: str) -> Path:
    """Return one object that shares no symbol with another build's."""
    files = module_sources("bench") | module_sources("hwbench/kernel")
    files["Kbuild"] += f"ccflags-y += {flags}\n".encode()
    folder = external(prepare(kernel), f"hwbench-{name}", files, "ops.o", "sites.o", "lockref.o")
    sites = ["sites.o"] * (1 if name == "counting" else COPIES)
    run(f"{CROSS}ld", "-r", "-o", "all.o", "ops.o", "lockref.o", *sites, cwd=folder)
    sections = {".text": "kernel_text", ".altinstructions": "alternatives"}
    sections["tours"] = f"{name}_tours"
    run(
        f"{CROSS}objcopy",
        *(f"--redefine-sym=bench_{symbol}={name}_{symbol}" for symbol in SYMBOLS),
        *(f"--keep-global-symbol={name}_{symbol}" for symbol in SYMBOLS),
        *(f"--rename-section={old}={new}" for old, new in sections.items()),
        *("--remove-section=.discard*", "all.o", "build.o"),
        cwd=folder,
    )
    return folder / "build.o"


def link(settings: Settings, program: Path, flags: Mapping[str, str] = FLAGS) -> None:
    """The flags are for the compiler, by build."""
    objects = [
        compile_build(kernels.bench(settings, settings.compiler, side), name, flags.get(name, ""))
        for name, side in BUILDS.items()
    ]
    series = f"{worktree.digest(settings.patch_dir)[:12]} on Linux {source.version(settings)}"
    versions = {"COMPILER": settings.compiler.version.replace('"', "'"), "SERIES": series}
    with host.scratch(settings.cache, "hwbench") as work:
        defines = (f"#define {name} {json.dumps(text)}\n" for name, text in versions.items())
        (work / "versions.h").write_text("".join(defines))
        run(
            *(f"{CROSS}gcc", "-static", "-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-pthread"),
            *(f"-I{work}", f"-I{ROOT}/guest/bench", f"-o{program}", "-Wl,-z,noexecstack"),
            *sorted((ROOT / "guest/hwbench").glob("*.c")),
            *objects,
            "-lm",
        )


def main(settings: Settings) -> None:
    out = settings.out or ROOT / "bench-results"
    out.mkdir(parents=True, exist_ok=True)
    link(settings, out / NAME)
    say(f"wrote {out / NAME}; run it on any arm64 Linux machine")
