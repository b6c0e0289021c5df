# SPDX-License-Identifier: GPL-2.0
"""A static busybox for the guest."""

import threading
from pathlib import Path

from .. import host
from ..host import Error, run, say, scratch
from .apt import Apt
from .build import Kernel

# Guests start in several threads at once.
GETTING = threading.Lock()


def from_binary_package(kernel: Kernel, work: Path) -> Path:
    apt = Apt(work, "deb", arch="arm64" if kernel.arch == "arm64" else "amd64")
    return next(p for p in apt.unpack("busybox-static").rglob("bin/busybox") if p.is_file())


def from_source_package(kernel: Kernel, work: Path) -> Path:
    """For a mirror that lacks the guest's architecture, as Ubuntu's do."""
    run("tar", "-xf", Apt(work, "deb-src").upstream_tarball("busybox"), "-C", work)
    src = next(work.glob("busybox*/Makefile")).parent
    make = ("make", f"-j{kernel.settings.jobs}", f"CROSS_COMPILE={kernel.cross}")
    run(*make, "defconfig", cwd=src)
    config = (src / ".config").read_text().replace("# CONFIG_STATIC is not set", "CONFIG_STATIC=y")
    # These two do not build for arm64 with current kernel headers.
    for name in ("CONFIG_TC", "CONFIG_SHA1_HWACCEL"):
        config = config.replace(f"{name}=y", f"# {name} is not set")
    (src / ".config").write_text(config)
    host.run_long(
        "building busybox", kernel.settings.cache / "busybox.log", *make, "busybox", cwd=src
    )
    return src / "busybox"


def busybox(kernel: Kernel) -> Path:
    if kernel.settings.busybox and kernel.arch == "arm64":
        return kernel.settings.busybox
    path = kernel.settings.cache / f"busybox-{kernel.arch}"
    with GETTING:
        if path.exists():
            return path
        say(f"getting busybox for {kernel.arch}")
        for get in (from_binary_package, from_source_package):
            with scratch(kernel.settings.cache, "busybox") as work:
                try:
                    return get(kernel, work).rename(path)
                except Error as error:
                    say(str(error))
    raise Error(f"missing: a static busybox for {kernel.arch}; name one with BUSYBOX=")
