# SPDX-License-Identifier: GPL-2.0
"""Configure and build kernels, and modules for them."""

import functools
import hashlib
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .. import compiler, host
from ..compiler import GCC, X86_GCC, Compiler
from ..host import ROOT, Arg, Error, run, say
from ..settings import Settings, lacking
from . import source
from .kconfig import check_options, differences, homes, options, read_users, text_of

OUR_OPTIONS = "REFCOUNT|LOCKREF|LSE_ONLY"
WITH_OPTIONS = "-options"  # in the name of a kernel that has OPTIONS=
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

    settings: Settings
    name: str
    fragments: tuple[str, ...]
    compiler: Compiler = GCC
    tree: str = "patched"  # see source.commit_of()
    start: Path | None = None  # a user's .config, in place of the preset
    preset: str = "tinyconfig"
    headers: Path | None = None  # these hide the kernel's own
    options: tuple[tuple[str, str], ...] = ()  # a user's, which override the fragments

    @property
    def src(self) -> Path:
        return source.tree(self.settings, self.tree)

    @property
    def patched(self) -> bool:
        return self.tree != "mainline"

    @property
    def out(self) -> Path:
        return self.settings.cache / self.settings.base / "build" / self.name

    @property
    def arch(self) -> str:
        return self.compiler.arch

    @property
    def cross(self) -> str:
        """Return the prefix of a GCC that has a C library for the guest."""
        return (GCC if self.arch == "arm64" else X86_GCC).cross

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
            files += (ROOT / "configs").glob(f"{self.settings.base}/{name}.config")
        found = options("\n".join(file.read_text() for file in files)) | dict(self.options)
        return {k: v for k, v in found.items() if self.patched or not re.search(OUR_OPTIONS, k)}

    @property
    def config(self) -> dict[str, str]:
        return options((self.out / ".config").read_text())

    def has(self, option: str) -> bool:
        return self.config.get(f"CONFIG_{option}", "n") != "n"

    @property
    def fast(self) -> bool:
        return self.has("ARM64_FAST_REFCOUNT")

    def atomics(self, path: str) -> str:
        """Name the atomics that it runs on a CPU that has those of path."""
        asked = self.config if self.start else self.wanted
        lacks = self.arch != "arm64" or asked.get("CONFIG_ARM64_USE_LSE_ATOMICS") == "n"
        return "LL/SC" if lacks else path

    def make(self, *args: Arg, log: str = "make", src: Path | None = None) -> str:
        """Run Kbuild and return what it printed."""
        path = self.out / f"{log}.log"
        where = (f"O={self.out}", f"ARCH={self.arch}", self.compiler.variable)
        if self.compiler.suffix:
            args = (f"CC={self.compiler.cc}", *args)
        if self.headers:
            # Kbuild cannot take the space that the repository's path may have.
            shutil.copytree(self.headers, self.out / "headers", dirs_exist_ok=True)
            args = (f"NOSTDINC_FLAGS=-nostdinc -I{self.out}/headers", *args)
        command = ("make", f"-j{self.settings.jobs}", *where, *args)
        host.run_long(f"{self.name}: {log}", path, *command, cwd=src or self.src, env=BUILD_ENV)
        return path.read_text(errors="replace")

    def copy_preset(self) -> None:
        """Start from the preset's .config and Kbuild's own programs, which kernels can share."""
        name = f"{self.preset}-{self.tree}-{self.arch}-{self.compiler.name}"
        shared = replace(self, name=name, fragments=(), headers=None, options=())
        shared.out.mkdir(parents=True, exist_ok=True)
        with host.alone_in(shared.out):
            make_preset(shared)
            shutil.copytree(shared.out / "scripts", self.out / "scripts", dirs_exist_ok=True)
            shutil.copy(shared.out / ".config", self.out)

    def copy_build(self) -> None:
        """Start from the build without the user's options, so that make does only the rest."""
        plain = self.out.with_name(self.name.replace(WITH_OPTIONS, ""))
        if not (self.out / "vmlinux").exists() and (plain / "vmlinux").exists():
            say(f"copying {plain}, to add OPTIONS=")
            with host.scratch(self.settings.cache, "options") as work:
                unused = shutil.ignore_patterns("external", "logs", "hunt.json")
                shutil.copytree(plain, work / "copy", symlinks=True, ignore=unused)
                shutil.rmtree(self.out, ignore_errors=True)
                (work / "copy").rename(self.out)

    def configure(self) -> None:
        for name in (name for name in lacking(self.settings.patch_dir) if name in self.fragments):
            raise Error(f"this needs the part '{name}', which {self.settings.patch_dir} lacks")
        host.need(*host.BASIC)
        compiler.check(self.compiler)
        if self.start or self.preset != "tinyconfig":
            host.need("openssl/bio.h", "openssl", "cpio")
        if self.arch != "arm64":
            host.need("gelf.h")
        if re.search(r"[\s:]", str(self.out)):
            cache = self.settings.cache
            raise Error(f"Kbuild cannot build under '{cache}'; set CACHE= to a plainer path")
        text = text_of(self.wanted)
        start = text_of(read_users(self.start)) if self.start else self.preset
        content = source.content(self.settings, source.commit_of(self.settings, self.tree))
        inputs = hashlib.sha256(
            f"{start}{text}{content}{self.compiler.version}".encode()
        ).hexdigest()
        if self.options:
            self.copy_build()
        stamp = self.out / "configured"
        if not stamp.exists() or stamp.read_text() != inputs:
            stamp.unlink(missing_ok=True)
            # Kbuild does not rebuild an external module when only an option has changed.
            shutil.rmtree(self.out / "external", ignore_errors=True)
            if self.start:
                host.write_if_changed(self.out / ".config", start.encode())
                self.make("olddefconfig", log="configure")
            else:
                self.copy_preset()
            (self.out / "start.config").write_text(text_of(self.config))
            merge = self.src / "scripts/kconfig/merge_config.sh"
            (self.out / "wanted.config").write_text(text)
            run(merge, "-m", ".config", "wanted.config", cwd=self.out)
            self.make("olddefconfig", log="configure")
            stamp.write_text(inputs)
        self.check_users_options()
        check_options(self.wanted, self.config)

    def check_users_options(self) -> None:
        asked = dict(self.options)
        if self.start and "m" in asked.values():
            raise Error("with CONFIG= the kernel's modules are not built, so OPTIONS= takes no =m")
        for name in differences(asked, self.config):
            if name not in homes(source.definitions(self.settings)):
                raise Error(f"OPTIONS= has {name}, which this kernel does not know")
            raise Error(
                f"Kconfig dropped {name}={asked[name]} of OPTIONS=. Add what it depends on, "
                "or, if it has no prompt, an option that selects it"
            )

    def added(self) -> list[str]:
        """Return the lines of the fragments that the starting configuration lacked."""
        names = differences(self.wanted, options((self.out / "start.config").read_text()))
        return text_of({name: self.wanted[name] for name in names}).splitlines()


@functools.cache
def make_preset(kernel: Kernel) -> None:
    drop_unfinished(kernel.out)
    kernel.make(kernel.preset, "scripts", log="configure")


@functools.cache
def prepare(kernel: Kernel) -> Kernel:
    """Build only what it takes to compile modules and single objects."""
    kernel.configure()
    kernel.make("modules_prepare", log="prepare")
    return kernel


def compile_kernel(kernel: Kernel, src: Path) -> None:
    """Build a configured kernel. This needs no git, so a second process can do it too."""
    busy = kernel.out / "building"
    with host.alone_in(kernel.out):
        if busy.exists():
            drop_unfinished(kernel.out)
        busy.touch()
        # A full-size configuration has thousands of modules that no guest loads.
        modular = "modules_prepare" if kernel.start else "modules"
        kernel.make(kernel.image.name, *[modular] * kernel.has("MODULES"), log="build", src=src)
        if kernel.start and kernel.has("MODULES"):
            shutil.copy(kernel.out / "vmlinux.symvers", kernel.out / "Module.symvers")
        busy.unlink()


@functools.cache
def build(kernel: Kernel) -> Kernel:
    kernel.configure()
    say(f"building kernel '{kernel.name}' in {kernel.out}")
    compile_kernel(kernel, kernel.src)
    return kernel


def external(kernel: Kernel, name: str, files: Mapping[str, bytes], *args: str) -> Path:
    """Run Kbuild on a Kbuild file and its sources, for a prepared kernel. Return their folder."""
    folder = kernel.out / "external" / name
    for file, data in files.items():
        host.write_if_changed(folder / file, data)
    kernel.make(f"M={folder}", *args, log=name)
    return folder


def modules(kernel: Kernel, name: str, files: Mapping[str, bytes], *args: str) -> list[Path]:
    # A kernel that is only prepared has no list of exports to check against.
    unchecked = [] if (kernel.out / "vmlinux").exists() else ["KBUILD_MODPOST_WARN=1"]
    folder = external(kernel, name, files, "modules", *unchecked, *args)
    return [
        folder / Path(o).with_suffix(".ko") for o in (folder / "modules.order").read_text().split()
    ]


def module_sources(name: str) -> dict[str, bytes]:
    files = (ROOT / "guest/modules/forms.mk", *(ROOT / "guest/modules" / name).iterdir())
    return {file.name: file.read_bytes() for file in files}


@functools.cache
def guest_module(kernel: Kernel, name: str) -> Path:
    """Build the module in guest/modules/<name>/, for a kernel that is built or prepared."""
    return modules(kernel, name, module_sources(name))[0]
