# SPDX-License-Identifier: GPL-2.0
"""Apply the series to a user's own tree: all that was asked for, or nothing."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from . import host, source
from .host import Arg, Error, run, say
from .postings import POSTINGS, in_part, posting_of
from .settings import Settings, bases

# What only the first release of the series put into these files.
EARLIER = {"lib/refcount.c": "refcount_messages", "lib/lockref.c": "enum lockref_result"}
# A base, the oldest release that is known to take its series, and what older ones lack.
OLDEST = {"6.12": (94, "arm64's static brk dispatch")}
UNFINISHED = ("rebase-apply", "rebase-merge", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


def users_git(tree: Path, *args: Arg, **env: str) -> str:
    """Run git with the user's identity and settings, and never on an enclosing repository."""
    own = {k: v for k, v in os.environ.items() if k.startswith(("GIT_COMMITTER_", "GIT_CONFIG"))}
    fence = {"GIT_CEILING_DIRECTORIES": str(tree.parent), "GIT_OPTIONAL_LOCKS": "0"}
    return run("git", *args, cwd=tree, env={**own, **fence, **env}).rstrip("\n")


def rank(version: str) -> int:
    """Number the releases. A major version lasts for about twenty."""
    major, minor = map(int, version.split(".")[:2])
    return major * 20 + minor


def choose_base(settings: Settings, tree: Path, version: str) -> str:
    own = version.rpartition(".")[0]
    if own in bases():
        if settings.base_given and settings.base != own:
            raise Error(f"{tree} is Linux {version}, which contradicts BASE={settings.base}")
        return own
    if not settings.base_given:
        known = ", ".join(f"{name}.y" for name in bases())
        nearest = min(bases(), key=lambda name: abs(rank(name) - rank(version)))
        raise Error(
            f"{tree} is Linux {version}; there is a series for {known}. "
            f"BASE={nearest} tries the nearest, untested"
        )
    say(f"trying the series for {settings.base} on Linux {version}, which is UNTESTED")
    return settings.base


def has(tree: Path, name: str, word: str) -> bool:
    return (tree / name).exists() and word.encode() in (tree / name).read_bytes()


def check_not_applied(tree: Path, patches: list[Path]) -> None:
    touched = source.touched(patches)
    if any(name in touched and has(tree, name, word) for name, word in EARLIER.items()):
        raise Error(
            f"{tree} has an earlier release of the series; docs/carrying.md has the upgrade"
        )
    there = [name for name, posting in POSTINGS.items() if has(tree, *posting.mark)]
    asked = [name for name in POSTINGS if name in map(posting_of, patches)]
    if len(there) == len(POSTINGS):
        raise Error(f"the series is already applied to {tree}")
    if set(there) & set(asked):
        rest = [name for name in POSTINGS if name not in there]
        done, others = ", ".join(there), " and ".join(f"PART={name}" for name in rest)
        if rest == ["lockref"] or there == ["lockref"]:
            done = f"the {'lockref' if there == ['lockref'] else 'refcount'} half"
            others = "PART=refcount" if there == ["lockref"] else others
        raise Error(f"{done} is already applied to {tree}; {others} applies the rest")
    for need in {need for name in asked for need in POSTINGS[name].needs} - {*there, *asked}:
        raise Error(f"this part needs PART={need} first")


def check_clean(tree: Path) -> None:
    state = Path(users_git(tree, "rev-parse", "--absolute-git-dir"))
    if any((state / name).exists() for name in UNFINISHED):
        raise Error(f"{tree} is in the middle of a git am, rebase or merge; finish or abort it")
    if (state / "index.lock").exists():
        raise Error(f"{state}/index.lock exists; wait for the git that holds it, or delete it")
    if changes := users_git(tree, "status", "--porcelain", "--untracked-files=no"):
        raise Error(f"{tree} has uncommitted changes; commit or stash them:\n{changes}")


def check_writable(tree: Path, names: list[str]) -> None:
    for name in names:
        folder = next(parent for parent in (tree / name).parents if parent.exists())
        if not os.access(folder, os.W_OK):
            raise Error(f"you cannot write to {folder}")


def rehearse(tree: Path, patches: list[Path], work: Path, checkout: bool, *fuzz: str) -> None:
    """Leave in work the files that the patches touch, as they would become."""
    source.git(work, "init", "-q")
    for name in source.touched(patches):
        if (tree / name).exists():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tree / name, work / name)
    if checkout:
        # git am works on these, which line-end conversion or a sparse checkout may hide.
        names = users_git(tree, "ls-files", "Makefile", *source.touched(patches)).split()
        as_stored = ("-c", "core.autocrlf=false", "-c", "core.eol=lf")
        users_git(tree, *as_stored, "archive", "-o", work / "head.tar", "HEAD", *names)
        run("tar", "-xf", "head.tar", cwd=work)
    for patch in patches:
        try:
            source.git(work, "apply", *fuzz, patch)
        except Error as error:
            raise Error(f"{patch.name} conflicts with {tree}:\n{error.output}") from error


def read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def undo(tree: Path, head: str, saved: dict[Path, bytes | None], identity: dict[str, str]) -> None:
    """git am --abort knows nothing of the files of a patch that was half written."""
    # It can also have stopped before it began.
    with contextlib.suppress(Error):
        users_git(tree, "am", "--abort", **identity)
    for path, data in saved.items():
        if data is None:
            path.unlink(missing_ok=True)
        elif read(path) != data:
            path.write_bytes(data)
    try:
        check_clean(tree)
    except Error as error:
        raise Error(f"git am failed and could not be undone to {head}: {error}") from error


def commit(tree: Path, patches: list[Path], *fuzz: str) -> None:
    identity = {}
    try:
        users_git(tree, "var", "GIT_COMMITTER_IDENT")
    except Error:
        identity = {k: source.GIT_ENV[k] for k in ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")}
        say("git has no identity for you; committing as {} <{}>".format(*identity.values()))
    before = users_git(tree, "rev-parse", "--short", "HEAD")
    saved = {tree / name: read(tree / name) for name in source.touched(patches)}
    try:
        users_git(tree, "am", "--no-3way", *fuzz, *patches, **identity)
    except BaseException as error:
        undo(tree, before, saved, identity)
        if not isinstance(error, Error):
            raise
        # Leave out the patches that did apply, and git's advice on how to carry on.
        last = error.output[max(error.output.rfind("Applying: "), 0) :].splitlines()
        said = [line for line in last if not re.search(r"^hint:|git am --", line)]
        raise Error("\n".join([f"git am failed in {tree} and was undone:", *said])) from error
    say(f"applied {len(patches)} patches to {tree}, as commits on top of {before}")


def overwrite(tree: Path, patches: list[Path], work: Path) -> None:
    """Write every file under another name before replacing any."""
    staged = {name: tree / f"{name}.fast-refcount" for name in source.touched(patches)}
    with contextlib.ExitStack() as cleanup:
        for name, path in staged.items():
            for folder in [folder for folder in reversed(path.parents) if not folder.exists()]:
                folder.mkdir()
                cleanup.callback(folder.rmdir)
            cleanup.callback(path.unlink, missing_ok=True)
            shutil.copy(work / name, path)
            if (tree / name).exists():
                shutil.copymode(tree / name, path)
                with contextlib.suppress(PermissionError):
                    os.chown(path, (tree / name).stat().st_uid, (tree / name).stat().st_gid)
        cleanup.pop_all()
    for name, path in staged.items():
        path.replace(tree / name)
    say(f"applied {len(patches)} patches to the files in {tree}, which is no git checkout")


def main(settings: Settings) -> None:
    if not settings.kernel:
        raise Error("name the tree to patch: make apply KERNEL=path")
    tree = settings.kernel.resolve()
    version = source.tree_version(tree, tree)
    base = choose_base(settings, tree, version)
    patches = [p for p in source.patches(settings.patches / base) if in_part(p, settings.part)]
    own, _, release = version.rpartition(".")
    fuzz = ["-C1"] * (own != base)
    host.need("git")
    check_not_applied(tree, patches)
    checkout = (tree / ".git").exists() and bool(users_git(tree, "ls-files", "Makefile"))
    if checkout:
        check_clean(tree)
    check_writable(tree, source.touched(patches))
    with tempfile.TemporaryDirectory() as work:
        try:
            rehearse(tree, patches, Path(work), checkout, *fuzz)
        except Error as error:
            if own in OLDEST and int(release) < OLDEST[own][0]:
                oldest, lack = OLDEST[own]
                raise Error(f"Linux {version} lacks {lack}; use {own}.{oldest} or later") from error
            raise
        if checkout:
            commit(tree, patches, *fuzz)
        else:
            overwrite(tree, patches, Path(work))
    if "arm64" in map(posting_of, patches):
        say("now enable CONFIG_ARM64_FAST_REFCOUNT")
