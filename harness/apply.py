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
    if (state / "index.lock").exists():
        raise Error(f"{state}/index.lock exists; wait for the git that holds it, or delete it")
    if changes := users_git(tree, "status", "--porcelain", "--untracked-files=no"):
        raise Error(f"{tree} has uncommitted changes; commit or stash them:\n{changes}")


def check_writable(tree: Path, names: list[str]) -> None:
    for name in names:
        folder = next(parent for parent in (tree / name).parents if parent.exists())
        if not os.access(folder, os.W_OK):
            raise Error(f"you cannot write to {folder}")


def rehearse(tree: Path, patches: list[Path], work: Path, checkout: bool) -> None:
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
            source.git(work, "apply", patch)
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


def commit(tree: Path, patches: list[Path]) -> None:
    identity = {}
    try:
        users_git(tree, "var", "GIT_COMMITTER_IDENT")
    except Error:
        identity = {k: source.GIT_ENV[k] for k in ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")}
        say("git has no identity for you; committing as {} <{}>".format(*identity.values()))
    before = users_git(tree, "rev-parse", "--short", "HEAD")
    saved = {tree / name: read(tree / name) for name in source.touched(patches)}
    try:
        users_git(tree, "am", "--no-3way", *patches, **identity)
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
            if not path.parent.exists():
                path.parent.mkdir()
                cleanup.callback(path.parent.rmdir)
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
    check_writable(tree, source.touched(patches))
    with tempfile.TemporaryDirectory() as work:
        rehearse(tree, patches, Path(work), checkout)
        if checkout:
            commit(tree, patches)
        else:
            overwrite(tree, patches, Path(work))
    if setting("PART") != "lockref":
        say("now enable CONFIG_ARM64_FAST_REFCOUNT")
