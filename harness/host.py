# SPDX-License-Identifier: GPL-2.0
"""The machine that the harness runs on: commands, the cache and packages."""

import contextlib
import errno
import fcntl
import functools
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parent.parent
Arg = str | Path
DRAFTS = ".arm64-fast-refcount.partial"  # see replace_files()


class Error(Exception):
    """A failure whose message tells the user the cause."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output or message  # of a command, without the command itself


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


@functools.cache
def lock_cache(cache: Path) -> IO[str]:
    """Hold the cache until this process ends: its trees are updated in place."""
    cache.mkdir(parents=True, exist_ok=True)
    lock = (cache / "lock").open("w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say(f"waiting for another run to finish with {cache}")
        fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """Keep the caller's make, Kbuild and git state away from our commands."""
    ambient = ("MAKE", "MFLAGS", "KBUILD_", "KCONFIG_", "GIT_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(ambient)}
    for name in ("ARCH", "CROSS_COMPILE", "LLVM", "CC", "LOCALVERSION"):
        kept.pop(name, None)
    return {**kept, "LC_ALL": "C", **(extra or {})}


def check_space(output: str) -> None:
    """Raise what no caller catches, so that none blames its input for a full disk."""
    if found := re.search(r".*(No space left on device|Disk quota exceeded|Wrote only).*", output):
        raise OSError(errno.ENOSPC, f"the disk is full: {found[0]}")


def run(
    *command: Arg, cwd: Path | None = None, env: Mapping[str, str] | None = None, feed: str = ""
) -> str:
    """Return a command's output, or raise Error with the end of what it said."""
    result = subprocess.run(
        command,
        cwd=cwd,
        env=environment(env),
        input=feed,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        words = shlex.join(map(str, command))[:200]
        output = (result.stdout + result.stderr)[-3000:].strip()
        check_space(output)
        raise Error(f"{words} failed:\n{output}", output or "it gave no reason")
    return result.stdout


def run_long(
    title: str,
    log: Path,
    *command: Arg,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    watch: Callable[[int], None] | None = None,
) -> None:
    """Run a command into a log, showing progress. Raise TimeoutError if it hangs.

    While it runs, watch() is called now and then with its process ID.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    start = shown = time.monotonic()
    with log.open("wb") as out:
        child = subprocess.Popen(
            command, cwd=cwd, env=environment(env), stdin=subprocess.DEVNULL, stdout=out, stderr=out
        )
    try:
        while child.poll() is None:
            if watch:
                watch(child.pid)
            time.sleep(0.05)
            now = time.monotonic()
            if timeout and now - start > timeout:
                raise TimeoutError(f"{title}: no end after {timeout:.0f} s; see {log}")
            if now - shown > 20:
                shown = now
                lines = log.read_text(errors="replace").splitlines() or [""]
                say(f"{title}: {now - start:.0f} s, {len(lines)} lines: {lines[-1].strip()[:60]}")
    finally:
        child.terminate()
        child.wait()
    if child.returncode:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-25:])
        check_space(tail)
        raise Error(f"{title} failed; the end of {log}:\n{tail}")


@contextlib.contextmanager
def scratch(cache: Path, name: str) -> Iterator[Path]:
    """Lend an empty folder in the cache, from which results can be renamed into place."""
    path = cache / "tmp" / name
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def write_if_changed(path: Path, data: bytes) -> None:
    """Leave the time stamp alone where make need not act."""
    if not path.exists() or path.read_bytes() != data:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back the signals that stop a run, also from the commands that it starts."""
    stops = {signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Wait for any other run on a folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def check_writable(paths: Iterable[Path]) -> None:
    for path in paths:
        folder = next(parent for parent in path.parents if parent.exists())
        if not os.access(folder, os.W_OK):
            raise Error(f"you cannot write to {folder}")


def replace_files(top: Path, files: Mapping[Path, Path]) -> None:
    """Make each path under a folder what the one given for it is: a file, a link or absent.

    Only SIGKILL stops this halfway, and even then each file is whole.
    """
    drafts = {old: top / DRAFTS / str(n) for n, old in enumerate(files)}
    with uninterrupted(), contextlib.ExitStack() as cleanup:
        shutil.rmtree(top / DRAFTS, ignore_errors=True)
        (top / DRAFTS).mkdir()
        cleanup.callback(shutil.rmtree, top / DRAFTS)
        for old in (old for old in files if os.path.lexists(files[old])):
            shutil.copy(files[old], drafts[old], follow_symlinks=False)
            if old.is_file() and not old.is_symlink() and not drafts[old].is_symlink():
                shutil.copymode(old, drafts[old])
                with contextlib.suppress(PermissionError):
                    os.chown(drafts[old], old.stat().st_uid, old.stat().st_gid)
        for old, new in files.items():
            if os.path.lexists(new):
                old.parent.mkdir(parents=True, exist_ok=True)
                drafts[old].replace(old)
            else:
                old.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    os.removedirs(old.parent)


def native_arm64() -> bool:
    return platform.machine() == "aarch64"


def distributions() -> set[str]:
    """Return this distribution's name and those it derives from."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return set()
    return {release["ID"], *release.get("ID_LIKE", "").split()}


# A program, and the Debian or Ubuntu package that has it.
PACKAGES = {
    "aarch64-linux-gnu-gcc": "gcc" if native_arm64() else "gcc-aarch64-linux-gnu",
    "x86_64-linux-gnu-gcc": "gcc-x86-64-linux-gnu" if native_arm64() else "gcc",
    "qemu-system-aarch64": "qemu-system-arm",
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-aarch64": "qemu-user",
    "sphinx-build": "python3-sphinx",
    "xz": "xz-utils",
}
# A header, the compiler that has to find it, and its package.
HEADERS = {
    "stdio.h": ("gcc", "libc6-dev"),
    "gelf.h": ("gcc", "libelf-dev"),
    "openssl/bio.h": ("gcc", "libssl-dev"),
    "sched.h": ("aarch64-linux-gnu-gcc", "libc6-dev-arm64-cross"),
}
BASIC = (
    *("git", "make", "gcc", "flex", "bison", "bc", "perl", "xz", "bzip2", "stdio.h", "sched.h"),
    "aarch64-linux-gnu-gcc",
)


def package(name: str) -> str:
    if name in HEADERS:
        return HEADERS[name][1]
    return PACKAGES.get(name, name.replace("ld.lld", "lld").replace("llvm-ar", "llvm"))


def present(name: str) -> bool:
    if name not in HEADERS:
        return shutil.which(name) is not None
    try:
        run(HEADERS[name][0], "-E", "-include", name, "-xc", os.devnull)
    except (Error, OSError):
        return False
    return True


def install(*packages: str) -> None:
    names = " ".join(packages)
    if "debian" not in distributions():
        raise Error(f"please install what Debian calls: {names}")
    if os.geteuid() and not shutil.which("sudo"):
        raise Error(f"please run as root: apt-get install {names}")
    say(f"installing missing packages: {names}")
    sudo = ["sudo"] if os.geteuid() else []
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    # One broken third-party source fails the update but not the install.
    subprocess.run([*apt, "update"], check=False)
    command = [*apt, "install", "-y", "--no-install-recommends", *packages]
    if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
        raise Error(f"apt-get could not install: {names}")


def need(*names: str) -> None:
    """Make sure of these programs and headers, installing them where we can."""
    missing = [name for name in names if not present(name)]
    if missing:
        say(f"missing: {', '.join(missing)}")
        install(*sorted(set(map(package, missing))))
