# SPDX-License-Identifier: GPL-2.0
"""Kernel sources as commits in one git store in the cache, and checkouts of them.

A checkout is updated in place, so that make rebuilds exactly what changed.
"""

import functools
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from .. import host
from ..host import Arg, Error, run, say, scratch
from ..postings import in_part, listing, sections
from ..settings import Settings, bases, check_release
from . import download

NAME, EMAIL = "arm64-fast-refcount", "harness@localhost"
# Neither the user's git settings nor the clock may change a commit, a checkout or an export.
GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": NAME for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": EMAIL for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_DATE": "2000-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")},
}
# Git reads the first two from ~/.config/git even without a configuration.
GIT_OPTIONS = (
    *(f"core.{name}={os.devnull}" for name in ("attributesFile", "excludesFile", "hooksPath")),
    "core.warnAmbiguousRefs=false",  # the store names a branch after its commit
    "gc.auto=0",
    "maintenance.auto=false",
)
# What git keeps while an operation waits for the user.
UNFINISHED = ("rebase-apply", "rebase-merge", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


def git(where: Path, *args: Arg, feed: str = "", **env: str) -> str:
    options = (word for each in (*GIT_OPTIONS, f"safe.directory={where}") for word in ("-c", each))
    return run("git", *options, *args, cwd=where, env={**GIT_ENV, **env}, feed=feed).rstrip("\n")


def sparse_checkout(work: Path, commit: str, names: Sequence[str], **env: str) -> None:
    """Check out only some files, in a new repository."""
    host.write_if_changed(work / ".git/info/sparse-checkout", "\n/".join(["", *names]).encode())
    git(work, "config", "core.sparseCheckout", "true")
    git(work, "checkout", "-q", "--detach", commit, feed="", **env)


def patches(folder: Path) -> list[Path]:
    """Return a folder's patches, on which git am's glob and quilt have to agree."""
    files = sorted(folder.glob("*.patch"))
    if not files or [file.name for file in files] != list(sections(listing(folder))):
        raise Error(
            f"{folder}/series does not list exactly the *.patch files beside it; "
            "git status shows what an edit or a killed 'make export' has changed"
        )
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
def store(cache: Path) -> Path:
    host.need("git", "xz")
    host.lock_cache(cache)
    path = cache / "linux.git"
    git(cache, "init", "-q", "--bare", path)
    # We hold the cache, so these are from a run that was killed.
    for stale in (*path.glob("*.lock"), *path.glob("refs/*/*.lock")):
        stale.unlink()
    return path


def stored(settings: Settings, *args: Arg) -> str:
    return git(store(settings.cache), *args)


def in_store(settings: Settings, tree: Path, *args: Arg) -> str:
    """Run git on any folder with the store's objects, writing no git state into it."""
    objects = store(settings.cache)
    index = objects / f"index-{hashlib.sha256(bytes(tree)).hexdigest()[:16]}"
    return git(tree, *args, GIT_DIR=str(objects), GIT_WORK_TREE=".", GIT_INDEX_FILE=str(index))


def version_of(makefile: str) -> str:
    fields = re.findall(r"(?m)^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)\s*$", makefile)
    return ".".join(fields)


def version(settings: Settings) -> str:
    return version_of(stored(settings, "show", f"{mainline(settings)}:Makefile"))


def content(settings: Settings, commit: str) -> str:
    """Identify a commit's files, whatever its changelogs say."""
    return stored(settings, "rev-parse", f"{commit}^{{tree}}")


def definitions(settings: Settings) -> str:
    """List where Kconfig defines each option, as lines of "file:config NAME"."""
    commit, pattern = patched(settings), r"^\s*(menu)?config\s"
    return stored(settings, "grep", "-E", pattern, commit, "--", "*Kconfig*").replace(
        f"{commit}:", ""
    )


def tree_version(tree: Path, origin: Path) -> str:
    if not all((tree / name).exists() for name in ("Makefile", "Kbuild", "arch/arm64")):
        raise Error(f"{origin} is not a Linux source tree")
    return version_of((tree / "Makefile").read_text(errors="replace"))


def snapshot(settings: Settings, tree: Path, origin: Path, *add_options: str) -> str:
    found = tree_version(tree, origin)
    if (its := found.rpartition(".")[0]) != settings.base:
        hint = f"; add BASE={its}" * (its in bases())
        raise Error(f"{origin} is Linux {found}; the series is for {settings.base}.y{hint}")
    # The threshold streams all files into one pack rather than 90,000 loose objects.
    fast = ("-c", "core.bigFileThreshold=1", "-c", "core.compression=1")
    in_store(settings, tree, *fast, "add", "--all", *add_options, ".")
    files = in_store(settings, tree, "write-tree")
    commit = stored(settings, "commit-tree", "-m", f"Linux {found}", files)
    stored(settings, "update-ref", f"refs/heads/{commit}", commit)
    return commit


def import_tarball(settings: Settings, path: Path) -> str:
    tag = f"tarball-{settings.base}-{download.sha256(path)}"
    if not stored(settings, "tag", "--list", tag):
        say(f"unpacking {path} (about a minute, once)")
        with scratch(settings.cache, "unpack") as work:
            try:
                run("tar", "-xf", path, "-C", work, "--no-same-owner")
            except Error as error:
                raise Error(f"{path} is not a whole tarball: {error}") from error
            top = next((file.parent for file in work.glob("*/Kbuild")), work)
            stored(settings, "tag", tag, snapshot(settings, top, path, "--force"))
    return stored(settings, "rev-parse", tag)


@functools.cache
def mainline(settings: Settings) -> str:
    """Return the unpatched kernel's commit."""
    store(settings.cache)
    path = settings.kernel or download.tarball(settings)
    if path.is_file():
        commit = import_tarball(settings, path)
    else:
        say(f"reading {path}")
        commit = snapshot(settings, path, path)
    say(f"{stored(settings, 'log', '-1', '--format=%s', commit)} from {path}")
    return commit


def apply(settings: Settings, files: Sequence[Path]) -> str:
    """Apply patches with git am, in a checkout of only the files that they touch."""
    commit = mainline(settings)
    with scratch(settings.cache, "am") as work:
        git(work, "init", "-q")
        # Or git would write all 90,000 names again for each patch.
        git(work, "config", "core.splitIndex", "true")
        objects = {"GIT_OBJECT_DIRECTORY": str(store(settings.cache) / "objects")}
        sparse_checkout(work, commit, ["Makefile", *touched(files)], **objects)
        try:
            git(work, "am", "-q", *files, **objects)
        except Error as error:
            check_release(version(settings))
            raise Error(
                f"the series does not apply to this Linux {version(settings)}; "
                f"is it patched already?\n{error.output}"
            ) from error
        return git(work, "rev-parse", "HEAD", **objects)


@functools.cache
def commit_of(settings: Settings, name: str) -> str:
    """Return "mainline", the whole series as "patched", or a part of it such as "core"."""
    if name == "mainline":
        return mainline(settings)
    chosen = (p for p in patches(settings.patch_dir) if name == "patched" or in_part(p, name))
    return apply(settings, list(chosen))


def patched(settings: Settings) -> str:
    return commit_of(settings, "patched")


def checkout(settings: Settings, name: str, commit: str) -> Path:
    path = settings.cache / settings.base / name
    path.mkdir(parents=True, exist_ok=True)
    in_store(settings, path, "read-tree", "--reset", "-u", commit)
    return path


@functools.cache
def tree(settings: Settings, name: str) -> Path:
    return checkout(settings, name, commit_of(settings, name))
