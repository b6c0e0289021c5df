# SPDX-License-Identifier: GPL-2.0
"""Boot a kernel in QEMU and run a shell script in it."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import host
from ..host import ROOT, Arg, Error, run
from ..settings import CPUS
from .build import Kernel, build
from .busybox import busybox
from .judge import check_implementation
from .log import Log, without_replays

MULTI_THREADED = ("-accel", "tcg,thread=multi")
# One instruction per nanosecond, and nothing from the host that could vary.
COUNTED = ("-icount", "shift=0,sleep=off", "-rtc", "base=2000-01-01,clock=vm", "-seed", "1")
# Whatever a user's configuration has as defaults. A guest's own options come later, and win.
OPTIONS = "printk.devkmsg=on printk.time=0 loglevel=7 log_buf_len=4M debugfs=on kunit.enable=0"


class Hung(Error):
    """A guest had to be stopped."""


@functools.cache
def qemu(arch: str = "arm64") -> str:
    """Return the emulator. Call this before a long build that is no use without it."""
    name = "qemu-system-aarch64" if arch == "arm64" else f"qemu-system-{arch}"
    host.need(name)
    if arch == "arm64" and CPUS["LSE"] not in run(name, "-cpu", "help"):
        raise Error(f"{name} has no {CPUS['LSE']}; that takes QEMU 7.1 or later")
    return name


def thread_names(emulator: str) -> tuple[str, ...]:
    """QEMU 11 always names its threads, and deprecates the option that asked for it."""
    version = re.search(r"version (\d+)\.", run(emulator, "-version"))
    return ("-name", "guest,debug-threads=on") if version and int(version[1]) < 11 else ()


def pin_vcpus(pid: int) -> None:
    """Give each of QEMU's CPUs a host CPU to itself."""
    cores = sorted(os.sched_getaffinity(0))
    for comm in Path(f"/proc/{pid}/task").glob("*/comm"):
        # A thread can end at any moment.
        with contextlib.suppress(OSError):
            if (name := comm.read_text()).startswith("CPU "):
                number = int(name[4:].partition("/")[0])
                os.sched_setaffinity(int(comm.parent.name), {cores[number % len(cores)]})


def program(kernel: Kernel, name: str) -> Path:
    """Build guest/programs/<name>.c for a kernel's architecture."""
    source, binary = ROOT / f"guest/programs/{name}.c", build(kernel).out / "programs" / name
    binary.parent.mkdir(exist_ok=True)
    run(f"{kernel.cross}gcc", "-static", "-O2", "-Wall", "-Werror", "-o", binary, source)
    return binary


def pack(
    kernel: Kernel,
    folder: Path,
    entries: Mapping[str, Path],
    first: Sequence[str] = (),
    archives: Sequence[Path] = (),
) -> Path:
    """Write folder/cpio: other archives, then gen_init_cpio's lines, then the entries by name."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = list(first)
    for number, (name, path) in enumerate(entries.items()):
        if path.is_symlink():
            lines.append(f"slink /{name} {os.readlink(path)} 777 0 0")
        elif path.is_dir():
            lines.append(f"dir /{name} 755 0 0")
        else:
            # gen_init_cpio cannot take a path with spaces, but can take a link to one.
            (folder / str(number)).unlink(missing_ok=True)
            (folder / str(number)).symlink_to(path)
            lines.append(f"file /{name} {number} 755 0 0")
    (folder / "list").write_text("\n".join([*lines, ""]), errors="surrogateescape")
    with (folder / "cpio").open("wb", buffering=0) as cpio:
        for archive in archives:
            with archive.open("rb") as file:
                shutil.copyfileobj(file, cpio)
        command = [str(kernel.out / "usr/gen_init_cpio"), "-t", "0", "list"]
        if subprocess.run(command, cwd=folder, stdout=cpio).returncode:
            raise Error(f"gen_init_cpio could not pack {folder}/list")
    return folder / "cpio"


@dataclass(frozen=True)
class Guest:
    """The script runs at the end of guest/rootfs/init, with the files in its folder, /."""

    kernel: Kernel
    cpu: str  # one of QEMU's models, or the kind of atomics that it is to have
    name: str
    script: str
    files: Sequence[Path] = ()
    append: str = ""
    smp: int = 4
    accel: Sequence[str] = MULTI_THREADED
    timeout: float = 300  # 0 for none
    pinned: bool = False
    memory: int = 512  # MB
    archives: Sequence[Path] = ()  # unpacked before the files

    @property
    def model(self) -> str:
        return CPUS.get(self.cpu, self.cpu) if self.kernel.arch == "arm64" else "Nehalem"

    @property
    def log_path(self) -> Path:
        return self.kernel.out / "logs" / f"{self.name}-{self.model.split(',')[0]}.log"

    def initramfs(self) -> Path:
        folder = self.log_path.with_suffix("")
        host.write_if_changed(folder / "script", f"{self.script}\n".encode())
        files = {"init": ROOT / "guest/rootfs/init", "script": folder / "script"}
        files |= {"bin/busybox": busybox(self.kernel), "bin/comm": ROOT / "guest/rootfs/comm"}
        files |= {file.name: file for file in self.files}
        lines = [f"dir /{name} 755 0 0" for name in ("bin", "dev", "proc", "sys", "tmp")]
        lines.append("nod /dev/console 600 0 0 c 5 1")
        entries = {name: file.resolve() for name, file in files.items()}
        return pack(self.kernel, folder, entries, lines, self.archives)

    def command(self) -> list[Arg]:
        arm64 = build(self.kernel).arch == "arm64"
        machine = "virt,gic-version=max" if arm64 else "q35"
        console = "ttyAMA0" if arm64 else "ttyS0"
        # Without ACPI, x86 finds one CPU per socket.
        smp = str(self.smp) if arm64 else f"{self.smp},sockets={self.smp}"
        append = f"console={console} panic=-1 {OPTIONS} {self.append}"
        emulator = qemu(self.kernel.arch)
        return [
            *(emulator, *(thread_names(emulator) if self.pinned else ()), "-machine", machine),
            *("-cpu", self.model, "-smp", smp, "-m", str(self.memory), *self.accel),
            *("-nodefaults", "-display", "none", "-no-reboot", "-append", append),
            *("-kernel", self.kernel.image, "-initrd", self.initramfs()),
        ]

    def read_log(self) -> Log:
        # Line ends become LF here.
        return Log(without_replays(self.log_path.read_text(errors="replace")), str(self.log_path))

    def run(self, watch: Callable[[int], None] | None = None) -> Log:
        """Return the log of a guest that stopped by itself, if only by crashing."""
        title = f"{self.name} on {self.model}"
        command = (*self.command(), "-serial", "stdio")
        watch = pin_vcpus if self.pinned else watch
        try:
            host.run_long(title, self.log_path, *command, timeout=self.timeout, watch=watch)
        except TimeoutError as error:
            raise Hung(f"the guest hung in {self.read_log().last_step()}: {error}") from error
        finally:
            # With a user's disk image in it this is large, and a hunt boots hundreds.
            (self.log_path.with_suffix("") / "cpio").unlink(missing_ok=True)
        return self.read_log()


def boot(kernel: Kernel, path: str, name: str, script: str, *files: Path, **options: Any) -> Log:
    """Return the whole log of a guest that ran the implementation and atomics asked for."""
    log = Guest(kernel, path, name, script, files, **options).run().check_complete()
    check_implementation(log, kernel.atomics(path), kernel.fast)
    return log
