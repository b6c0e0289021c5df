# SPDX-License-Identifier: GPL-2.0
"""Configure and build kernels, and modules for them."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import host, source
from .host import ROOT, Arg, Error, run, say
from .kconfig import check_options, differences, options, read_users, text_of

# Equal sources give equal images.
BUILD_ENV = {
    "KBUILD_BUILD_TIMESTAMP": "2000-01-01",
    "KBUILD_BUILD_VERSION": "1",
    "KBUILD_BUILD_USER": "build",
    "KBUILD_BUILD_HOST": "localhost",
}


def drop_unfinished(folder: Path) -> None:
    """Delete what a killed build was writing. Kbuild saves a command after it ends."""
    for record in folder.rglob(".*.cmd"):
        target = record.with_name(record.name[1:-4])
        if target.is_file() and target.stat().st_mtime_ns > record.stat().st_mtime_ns:
            target.unlink()


@dataclass(frozen=True)
class Kernel:
    """A starting configuration plus fragments from configs/, built in a folder of its own."""

    name: str
    fragments: tuple[str, ...]
    patched: bool = True
    clang: bool = False
    arch: str = "arm64"
    start: Path | None = None  # a user's .config, in place of tinyconfig

    @property
    def src(self) -> Path:
        return source.tree(self.patched)

    @property
    def out(self) -> Path:
        return host.cache() / source.base() / "build" / self.name

    @property
    def cross(self) -> str:
        return "aarch64-linux-gnu-" if self.arch == "arm64" else "x86_64-linux-gnu-"

    @property
    def image(self) -> Path:
        return self.out / (
            "arch/arm64/boot/Image" if self.arch == "arm64" else "arch/x86/boot/bzImage"
        )

    @property
    def wanted(self) -> dict[str, str]:
        """Merge the fragments, each followed by its namesake in configs/<base>/, if any."""
        files = []
        for name in self.fragments:
            files.append(ROOT / "configs" / f"{name}.config")
            files += (ROOT / "configs").glob(f"{source.base()}/{name}.config")
        return options("\n".join(file.read_text() for file in files))

    @property
    def config(self) -> dict[str, str]:
        return options((self.out / ".config").read_text())

    def has(self, option: str) -> bool:
        return self.config.get(f"CONFIG_{option}", "n") != "n"

    def atomics(self, path: str) -> str:
        """Name the atomics that it runs on a CPU that has those of path."""
        asked = self.config if self.start else self.wanted
        return "LL/SC" if asked.get("CONFIG_ARM64_USE_LSE_ATOMICS") == "n" else path

    def make(self, *args: Arg, log: str = "make", src: Path | None = None) -> str:
        """Run Kbuild and return what it printed."""
        path = self.out / f"{log}.log"
        jobs = host.setting("JOBS", str(len(os.sched_getaffinity(0))))
        tools = "LLVM=-19" if self.clang else f"CROSS_COMPILE={self.cross}"
        command = ("make", f"-j{jobs}", f"O={self.out}", f"ARCH={self.arch}", tools, *args)
        host.run_long(f"{self.name}: {log}", path, *command, cwd=src or self.src, env=BUILD_ENV)
        return path.read_text(errors="replace")

    def configure(self) -> None:
        host.need(*host.BASIC)
        if self.clang:
            host.need("clang-19", "ld.lld-19", "llvm-ar-19")
        if self.start:
            host.need("openssl/bio.h", "openssl", "cpio")
        if self.arch != "arm64":
            host.need(f"{self.cross}gcc", "gelf.h", "qemu-system-x86_64")
        if re.search(r"[\s:]", str(self.out)):
            raise Error(f"Kbuild cannot build under '{host.cache()}'; set CACHE= to a plainer path")
        text = text_of(self.wanted)
        start = text_of(read_users(self.start)) if self.start else "tinyconfig"
        content = source.content(source.patched() if self.patched else source.stock())
        compiler = run("clang-19" if self.clang else f"{self.cross}gcc", "--version")
        inputs = hashlib.sha256((start + text + content + compiler).encode()).hexdigest()
        stamp = self.out / "configured"
        if not stamp.exists() or stamp.read_text() != inputs:
            stamp.unlink(missing_ok=True)
            if self.start:
                host.write_if_changed(self.out / ".config", start.encode())
            self.make("olddefconfig" if self.start else "tinyconfig", log="configure")
            (self.out / "start.config").write_text(text_of(self.config))
            merge = self.src / "scripts/kconfig/merge_config.sh"
            (self.out / "wanted.config").write_text(text)
            run(merge, "-m", ".config", "wanted.config", cwd=self.out)
            self.make("olddefconfig", log="configure")
            stamp.write_text(inputs)
        check_options(self.wanted, self.config)

    def added(self) -> list[str]:
        """Return the lines of the fragments that the starting configuration lacked."""
        names = differences(self.wanted, options((self.out / "start.config").read_text()))
        return text_of({name: self.wanted[name] for name in names}).splitlines()


@source.once_per_base
def build(kernel: Kernel) -> Kernel:
    kernel.configure()
    say(f"building kernel '{kernel.name}' in {kernel.out}")
    busy = kernel.out / "building"
    if busy.exists():
        drop_unfinished(kernel.out)
    busy.touch()
    # A full-size configuration has thousands of modules that no guest loads.
    kernel.make(kernel.image.name, *["modules"] * (not kernel.start), log="build")
    busy.unlink()
    return kernel


def modules(kernel: Kernel, name: str, files: Mapping[str, bytes], *args: str) -> list[Path]:
    """Build external modules, from a Kbuild file and its sources, for a prepared kernel."""
    folder = kernel.out / "external" / name
    for file, data in files.items():
        host.write_if_changed(folder / file, data)
    kernel.make(f"M={folder}", "modules", *args, log=name)
    return [
        folder / Path(o).with_suffix(".ko") for o in (folder / "modules.order").read_text().split()
    ]


def module_sources(name: str) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (ROOT / "guest" / name).iterdir()}


@source.once_per_base
def guest_module(kernel: Kernel, name: str) -> Path:
    """Build the module in guest/<name>/."""
    return modules(build(kernel), name, module_sources(name))[0]
