# SPDX-License-Identifier: GPL-2.0
"""Kernel sources as commits in one git store in the cache, and checkouts of them.

A checkout is updated in place, so that make rebuilds exactly what changed.
"""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from . import download, host
from .host import ROOT, Arg, Error, cache, run, say, scratch, setting

# Neither the user's git settings nor the clock may change a commit or an export.
GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "arm64-fast-refcount" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "harness@localhost" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_DATE": "2000-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")},
}
P = ParamSpec("P")
T = TypeVar("T")
REMEMBERED: list[dict[object, Any]] = []


def git(where: Path, *args: Arg, **env: str) -> str:
    return run("git", "-c", "gc.auto=0", *args, cwd=where, env={**GIT_ENV, **env}).rstrip("\n")


def bases(folder: Path = ROOT / "patches") -> list[str]:
    """Return the kernels that have a series, newest first."""
    names = (path.parent.name for path in folder.glob("*/series"))
    return sorted(names, key=lambda name: [int(n) for n in re.findall(r"\d+", name)], reverse=True)


def base() -> str:
    name = setting("BASE", "7.3")
    if name not in bases():
        raise Error(f"no series for BASE={name}; there is one for {', '.join(bases())}")
    return name


def once_per_base(function: Callable[P, T]) -> Callable[P, T]:
    """Like functools.cache, for a result that depends on the base and its kernel."""
    results: dict[object, T] = {}

    def cached(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (base(), args, *kwargs.items())
        if key not in results:
            results[key] = function(*args, **kwargs)
        return results[key]

    REMEMBERED.append(results)
    return cached


def patch_dir() -> Path:
    return ROOT / "patches" / base()


def patches(folder: Path | None = None) -> list[Path]:
    """Return a folder's patches, on which git am's glob and quilt have to agree."""
    folder = folder or patch_dir()
    files = sorted(folder.glob("*.patch"))
    lines = (folder / "series").read_text("utf-8-sig", "replace").splitlines()
    if [f.name for f in files] != [s.strip() for s in lines if s.strip() and s[0] != "#"]:
        raise Error(f"{folder}/series does not list exactly the *.patch files beside it")
    for file in files:
        data = file.read_bytes()
        if data.startswith(b"../"):
            raise Error(f"{file} should be a symlink; clone with git -c core.symlinks=true")
        if b"\r\n" in data:
            raise Error(f"{file} has CRLF line ends; convert them to LF")
    return files


def touched(files: Sequence[Path]) -> list[str]:
    text = "".join(file.read_text(errors="replace") for file in files)
    return sorted(set(re.findall(r"(?m)^(?:--- a|\+\+\+ b)/(\S+)", text)))


@functools.cache
def store() -> Path:
    host.need("git", "xz")
    host.lock_cache()
    path = cache() / "linux.git"
    git(cache(), "init", "-q", "--bare", path)
    # We hold the cache, so these are from a run that was killed.
    for stale in (*path.glob("*.lock"), *path.glob("refs/*/*.lock")):
        stale.unlink()
    return path


def in_store(tree: Path, *args: Arg) -> str:
    """Run git on any folder with the store's objects, writing no git state into it."""
    index = store() / f"index-{hashlib.sha256(bytes(tree)).hexdigest()[:16]}"
    return git(tree, *args, GIT_DIR=str(store()), GIT_WORK_TREE=".", GIT_INDEX_FILE=str(index))


def version_of(makefile: str) -> str:
    fields = re.findall(r"(?m)^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)\s*$", makefile)
    return ".".join(fields)


def version(commit: str) -> str:
    return version_of(git(store(), "show", f"{commit}:Makefile"))


def content(commit: str) -> str:
    """Identify a commit's files, whatever its changelogs say."""
    return git(store(), "rev-parse", f"{commit}^{{tree}}")


def tree_version(tree: Path, origin: Path) -> str:
    if not tree.exists():
        raise Error(f"KERNEL={origin} does not exist")
    if not all((tree / name).exists() for name in ("Makefile", "Kbuild", "arch/arm64")):
        raise Error(f"{origin} is not a Linux source tree")
    return version_of((tree / "Makefile").read_text(errors="replace"))


def snapshot(tree: Path, origin: Path, *add_options: str) -> str:
    found = tree_version(tree, origin)
    if (its := found.rpartition(".")[0]) != base():
        hint = f"; add BASE={its}" * (its in bases())
        raise Error(f"{origin} is Linux {found}; the series is for {base()}.y{hint}")
    # The threshold streams all files into one pack rather than 90,000 loose objects.
    fast = ("-c", "core.bigFileThreshold=1", "-c", "core.compression=1")
    in_store(tree, *fast, "add", "--all", *add_options, ".")
    commit = git(store(), "commit-tree", "-m", f"Linux {found}", in_store(tree, "write-tree"))
    git(store(), "update-ref", f"refs/heads/{commit}", commit)
    return commit


def import_tarball(path: Path) -> str:
    tag = f"tarball-{base()}-{download.sha256(path)}"
    if not git(store(), "tag", "--list", tag):
        say(f"unpacking {path} (about a minute, once)")
        with scratch("unpack") as work:
            try:
                run("tar", "-xf", path, "-C", work, "--no-same-owner")
            except Error as error:
                raise Error(f"{path} is not a whole tarball: {error}") from error
            top = next((file.parent for file in work.glob("*/Kbuild")), work)
            git(store(), "tag", tag, snapshot(top, path, "--force"))
    return git(store(), "rev-parse", tag)


@once_per_base
def stock() -> str:
    """Return the unpatched kernel's commit."""
    store()
    path = host.path_setting("KERNEL", ROOT) if setting("KERNEL") else download.tarball(base())
    if path.is_file():
        commit = import_tarball(path)
    else:
        say(f"reading {path}")
        commit = snapshot(path, path)
    say(f"Linux {version(commit)} from {path}")
    return commit


def apply(files: Sequence[Path]) -> str:
    """Apply patches with git am, in a checkout of only the files that they touch."""
    commit = stock()
    with scratch("am") as work:
        git(work, "init", "-q")
        objects = {"GIT_OBJECT_DIRECTORY": str(store() / "objects")}
        (work / ".git/info").mkdir(exist_ok=True)
        (work / ".git/info/sparse-checkout").write_text("\n/".join(["/Makefile", *touched(files)]))
        git(work, "config", "core.sparseCheckout", "true")
        git(work, "checkout", "-q", "--detach", commit, **objects)
        try:
            git(work, "am", "-q", *files, **objects)
        except Error as error:
            raise Error(
                f"the series does not apply to this Linux {version(commit)}; "
                f"is it patched already?\n{error.output}"
            ) from error
        return git(work, "rev-parse", "HEAD", **objects)


@once_per_base
def patched() -> str:
    return apply(patches())


def checkout(name: str, commit: str) -> Path:
    path = cache() / base() / name
    path.mkdir(parents=True, exist_ok=True)
    in_store(path, "read-tree", "--reset", "-u", commit)
    return path


@once_per_base
def tree(with_series: bool = True) -> Path:
    return checkout("patched", patched()) if with_series else checkout("stock", stock())
