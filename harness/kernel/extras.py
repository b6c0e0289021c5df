# SPDX-License-Identifier: GPL-2.0
"""What a user puts into a guest: FILES=, PACKAGES= and the modules of MODULE=."""

import functools
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..host import Error, say, scratch
from ..settings import Settings
from . import module
from .apt import Apt
from .build import Kernel, build
from .guest import Guest, pack

# What the guest's / has of its own.
TAKEN = (
    *("bin", "dev", "proc", "sys", "tmp", "init", "script", "input", "rebind", "hangs"),
    *("refcount_repeat.sh", "lockref-sweep"),
)
UNUSED = r"usr/share/(doc|info|locale|man)(/|$)|(dev|proc|sys|tmp)(/|$)|bin/(sh|busybox)$"
# busybox's shell prefers its own commands to any on the PATH.
PATH = "PATH=/usr/sbin:/usr/bin:/sbin:$PATH\n"


def walk(top: Path, follow: bool) -> Iterator[Path]:
    """Yield what is in a folder, each folder before its contents."""
    for folder, folders, files in os.walk(top, followlinks=follow):
        yield from (Path(folder, name) for name in sorted(folders + files))


def users_files(settings: Settings) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in (Path(os.path.normpath(path)) for path in settings.files):
        if not path.name or path.name in (*TAKEN, *found):
            raise Error(f"FILES= has {path}, but the guest already has a /{path.name}")
        for entry in (path, *walk(path, follow=True)):
            if re.search(r"\s", name := str(entry.relative_to(path.parent))):
                raise Error(f"FILES= has {entry}, but a name in the guest can have no space")
            if not (entry.is_file() or entry.is_dir()):
                raise Error(f"FILES= has {entry}, which is no file and no folder")
            with entry.open("rb") if entry.is_file() else open(os.devnull, "rb") as file:
                head = file.readline(200)
            if re.match(rb"\xef\xbb\xbf#!|#!.*\r\n", head):
                raise Error(f"FILES= has {entry}, a script that cannot run: it has CRLF or a BOM")
            if head.startswith(b"\x7fELF") and os.access(entry, os.X_OK):
                if head[18:19] != b"\xb7":
                    raise Error(f"FILES= has {entry}, a program that is not for arm64")
            found[name] = entry.resolve()
    return found


def packages(settings: Settings) -> dict[str, Path]:
    """Return the files of PACKAGES= and of all that they depend on."""
    if not (names := sorted(settings.packages)):
        return {}
    root = settings.cache / "packages" / hashlib.sha256(" ".join(names).encode()).hexdigest()[:16]
    if not root.exists():
        say(f"getting {' '.join(names)} for arm64")
        root.parent.mkdir(exist_ok=True)
        with scratch(settings.cache, "packages") as work:
            try:
                apt = Apt(work, "deb")
                # Each call also unpacks what the earlier ones got.
                unpacked = [apt.unpack_with_dependencies(name) for name in names][-1]
            except Error as error:
                raise Error(f"cannot get PACKAGES={' '.join(names)}: {error.output}") from error
            # From Debian 13 on, the loader is under /usr.
            if not os.path.lexists(unpacked / "lib"):
                (unpacked / "lib").symlink_to("usr/lib")
            unpacked.rename(root)
    found = {str(path.relative_to(root)): path for path in walk(root, follow=False)}
    return {name: path for name, path in found.items() if not re.match(rf"{UNUSED}|.*\s", name)}


def check(settings: Settings) -> None:
    """Let whatever is wrong come up before the long build."""
    if settings.module:
        module.check(settings.module)
    users_files(settings)
    packages(settings)


@functools.cache
def archive(kernel: Kernel) -> Path | None:
    entries = packages(kernel.settings) | users_files(kernel.settings)
    for file in module.users_modules(kernel):
        if entries.setdefault(file.name, new := module.for_the_guest(file)) != new:
            raise Error(f"FILES= has a {file.name}, and MODULE= builds one too")
    return pack(build(kernel), kernel.out / "external/extras", entries) if entries else None


def with_extras(guest: Guest) -> Guest:
    if not (cpio := archive(guest.kernel)):
        return guest
    script = PATH * bool(guest.kernel.settings.packages) + guest.script
    # The archive and its contents are in memory together, and / may fill only half of that.
    memory = guest.memory + 3 * (cpio.stat().st_size >> 20)
    ours = {file.name for file in module.users_modules(guest.kernel)}
    ours |= {path.name for path in guest.kernel.settings.files}
    files = [file for file in guest.files if file.name not in ours]
    return replace(guest, script=script, files=files, archives=[cpio], memory=memory)
