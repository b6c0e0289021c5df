# SPDX-License-Identifier: GPL-2.0
"""Apply the series to a user's own tree: all that was asked for, or nothing."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from . import host, source
from .host import ROOT, Arg, Error, run, say, setting

HALVES = ("refcount", "lockref")
UNFINISHED = ("rebase-apply", "rebase-merge", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


def half_of(patch: Path) -> str:
    return "lockref" if "-lockref-" in patch.name else "refcount"


def users_git(tree: Path, *args: Arg, **env: str) -> str:
    """Run git with the user's identity and settings, and never on an enclosing repository."""
    own = {k: v for k, v in os.environ.items() if k.startswith(("GIT_COMMITTER_", "GIT_CONFIG"))}
    fence = {"GIT_CEILING_DIRECTORIES": str(tree.parent), "GIT_OPTIONAL_LOCKS": "0"}
    return run("git", *args, cwd=tree, env={**own, **fence, **env}).rstrip("\n")


def choose(tree: Path, part: str) -> list[Path]:
    if part not in ("", *HALVES):
        raise Error(f"PART={part} is not one of {', '.join(HALVES)}")
    version = source.tree_version(tree, tree)
    base = version.rpartition(".")[0]
    if base not in source.bases():
        known = ", ".join(f"{name}.y" for name in source.bases())
        raise Error(f"{tree} is Linux {version}; there is a series for {known}")
    if setting("BASE", base) != base:
        raise Error(f"{tree} is Linux {version}, which contradicts BASE={setting('BASE')}")
    return [p for p in source.patches(ROOT / "patches" / base) if part in ("", half_of(p))]


def check_not_applied(tree: Path, patches: list[Path]) -> None:
    """A half is there if the files that it creates are."""
    created: dict[str, list[str]] = {}
    for patch in patches:
        names = re.findall(r"(?m)^--- /dev/null\n\+\+\+ b/(\S+)", patch.read_text("utf-8"))
        created.setdefault(half_of(patch), []).extend(names)
    there = [h for h, names in created.items() if names and all((tree / n).exists() for n in names)]
    if len(there) == len(HALVES):
        raise Error(f"the series is already applied to {tree}")
    if there:
        rest = "".join(f"; PART={half} applies the rest" for half in created if half not in there)
        raise Error(f"the {there[0]} half is already applied to {tree}{rest}")


def check_clean(tree: Path) -> None:
    state = Path(users_git(tree, "rev-parse", "--absolute-git-dir"))
    if any((state / name).exists() for name in UNFINISHED):
        raise Error(f"{tree} is in the middle of a git am, rebase or merge; finish or abort it")
    if changes := users_git(tree, "status", "--porcelain", "--untracked-files=no"):
        raise Error(f"{tree} has uncommitted changes; commit or stash them:\n{changes}")


def rehearse(tree: Path, patches: list[Path], work: Path) -> None:
    """Leave in work the files that the patches touch, as they would become."""
    source.git(work, "init", "-q")
    for name in source.touched(patches):
        if (tree / name).exists():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tree / name, work / name)
    for patch in patches:
        try:
            source.git(work, "apply", patch)
        except Error as error:
            raise Error(f"{patch.name} conflicts with {tree}:\n{error.output}") from error


def commit(tree: Path, patches: list[Path]) -> None:
    identity = {}
    try:
        users_git(tree, "var", "GIT_COMMITTER_IDENT")
    except Error:
        identity = {k: source.GIT_ENV[k] for k in ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")}
        say("git has no identity for you; committing as {} <{}>".format(*identity.values()))
    before = users_git(tree, "rev-parse", "--short", "HEAD")
    try:
        users_git(tree, "am", "-q", "--no-3way", *patches, **identity)
    except BaseException as error:
        # It can also have stopped before it began.
        with contextlib.suppress(Error):
            users_git(tree, "am", "--abort", **identity)
        if isinstance(error, Error):
            raise Error(f"git am failed in {tree} and was undone:\n{error.output}") from error
        raise
    say(f"applied {len(patches)} patches to {tree}, as commits on top of {before}")


def overwrite(tree: Path, patches: list[Path], work: Path) -> None:
    """Write every file under another name before replacing any."""
    staged = {name: tree / f"{name}.fast-refcount" for name in source.touched(patches)}
    with contextlib.ExitStack() as undo:
        for name, path in staged.items():
            if not path.parent.exists():
                path.parent.mkdir()
                undo.callback(path.parent.rmdir)
            undo.callback(path.unlink, missing_ok=True)
            shutil.copy(work / name, path)
        undo.pop_all()
    for name, path in staged.items():
        path.replace(tree / name)
    say(f"applied {len(patches)} patches to the files in {tree}, which is no git checkout")


def main() -> None:
    if not setting("KERNEL"):
        raise Error("name the tree to patch: make apply KERNEL=path")
    tree = host.path_setting("KERNEL", ROOT).resolve()
    patches = choose(tree, setting("PART"))
    host.need("git")
    check_not_applied(tree, patches)
    checkout = (tree / ".git").exists() and bool(users_git(tree, "ls-files", "Makefile"))
    if checkout:
        check_clean(tree)
    with tempfile.TemporaryDirectory() as work:
        rehearse(tree, patches, Path(work))
        if checkout:
            commit(tree, patches)
        else:
            overwrite(tree, patches, Path(work))
    if setting("PART") != "lockref":
        say("now enable CONFIG_ARM64_FAST_REFCOUNT")
