# SPDX-License-Identifier: GPL-2.0
"""The kernel git tree in which the series is edited, and its export to patches/.

The tree's git config records the patches and the commit of the last exchange.
Each direction refuses to overwrite what has changed on the other side since.
"""

import hashlib
import re
import shutil
from pathlib import Path

from . import host, source
from .host import Error, say, scratch, write_if_changed
from .postings import posting_of
from .settings import Settings, bases
from .source import git

# Everything that a setting could otherwise change, spelled out.
FORMAT = (
    *("-c", "diff.noprefix=false", "-c", "diff.suppressBlankEmpty=false", "format-patch", "-q"),
    *("--zero-commit", "--no-signature", "--no-signoff", "--no-thread", "--no-base", "--no-notes"),
    *("--no-numbered", "--subject-prefix=PATCH", "--suffix=.patch", "--filename-max-length=64"),
    *("--no-cover-letter", "--no-add-header", "--no-renames", "--abbrev=12", "--unified=3"),
    *(
        "--stat=72",
        "--summary",
        "--diff-algorithm=histogram",
        "--inter-hunk-context=0",
        "-O/dev/null",
    ),
)
RANGE = "refs/tags/base..HEAD"


def subject(patch: Path) -> str:
    return patch.name.partition("-")[2]


def gist(patch: Path) -> bytes:
    """Return a patch without the blobs and line numbers, which differ between kernels."""
    return re.sub(rb"(?m)^(index |@@ ).*", b"", patch.read_bytes())


def digest(folder: Path) -> str:
    files = sorted(folder.glob("*.patch"))
    return hashlib.sha256(b"".join(f.name.encode() + gist(f) for f in files)).hexdigest()


def remember(tree: Path, folder: Path) -> None:
    git(tree, "config", "series.patches", digest(folder))
    git(tree, "config", "series.commit", git(tree, "rev-parse", "HEAD"))


def last_exchange(tree: Path) -> tuple[str, str]:
    """Return the patches' digest and the commit, from a tree that is at rest."""
    if not (tree / ".git").is_dir() or not git(tree, "config", "--default=", "series.commit"):
        raise Error(f"{tree} was not made by 'make tree'; run that, or name another with TREE=")
    if any((tree / ".git" / name).exists() for name in ("rebase-merge", "rebase-apply")):
        raise Error(f"{tree} is in the middle of a rebase or git am; finish or abort it")
    if changes := git(tree, "status", "--porcelain", "--untracked-files=normal"):
        raise Error(f"{tree} has uncommitted changes; commit or remove them:\n{changes}")
    return git(tree, "config", "series.patches"), git(tree, "config", "series.commit")


def create(settings: Settings) -> None:
    """Make the tree, or bring it up to date with the patches."""
    tree, folder = settings.tree, settings.patch_dir
    if tree.exists():
        patches, commit = last_exchange(tree)
        if git(tree, "rev-parse", "HEAD") != commit:
            raise Error(f"{tree} has commits that are not exported; run 'make export' first")
        base = git(tree, "rev-parse", "refs/tags/base")
        if patches == digest(folder) and base == source.stock(settings):
            say(f"{tree} is up to date")
            return
    head = source.apply(settings, source.patches(folder))
    # A new tree gets its name only once it is whole.
    work = tree if tree.exists() else tree.with_name(f".{tree.name}.partial")
    if work != tree:
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        git(work, "init", "-q", "--initial-branch=series")
    say(f"checking out the series in {tree}")
    source.stored(settings, "update-ref", "refs/heads/series", head)
    no_deltas = "--upload-pack=git -c pack.window=0 upload-pack"
    git(work, "fetch", "-q", "--no-tags", no_deltas, source.store(settings.cache), "series")
    git(work, "reset", "-q", "--hard", head)
    git(work, "tag", "--force", "base", source.stock(settings))
    remember(work, folder)
    work.rename(tree)


def refresh_cover_letter(tree: Path, letter: Path, commits: list[str]) -> None:
    """Keep the prose, and rewrite the patch count and the summary after it."""
    span = f"{commits[0]}~..{commits[-1]}"
    subjects = git(tree, "log", "--reverse", "--format=  %s", span)
    stat = git(tree, "diff", "--stat=72", "--no-renames", "--no-color", span)
    prose = re.split(r"(?m)^Patches \(\d+\):$", letter.read_text("utf-8"))[0].rstrip()
    count = len(subjects.splitlines())
    prose = re.sub(r"(?m)^(Subject: .*PATCH 0+/)\d+", rf"\g<1>{count}", prose)
    write_if_changed(letter, f"{prose}\n\nPatches ({count}):\n{subjects}\n\n{stat}\n".encode())


def store_patch(new: Path, folder: Path) -> None:
    """Write a patch, as a link if a newer base has the same. Never write through a link."""
    path, known = folder / new.name, bases(folder.parent)
    newer = known[: known.index(folder.name)]
    for twin in (p for base in newer for p in (folder.parent / base).glob("*.patch")):
        if subject(twin) == subject(new) and gist(twin) == gist(new):
            path.unlink(missing_ok=True)
            path.symlink_to(Path("..", twin.parent.name, twin.name))
            return
    if path.is_symlink():
        path.unlink()
    write_if_changed(path, new.read_bytes())


def drop_patch(old: Path, successor: str | None) -> None:
    """Other bases' links follow a patch that was renumbered, and keep one that was dropped."""
    for link in old.parent.parent.glob("*/*.patch"):
        if link.is_symlink() and link.readlink() == Path("..", old.parent.name, old.name):
            link.unlink()
            if successor:
                link.symlink_to(Path("..", old.parent.name, successor))
            else:
                link.write_bytes(old.read_bytes())
                say(f"{link} is now a copy: {old.parent.name} has no patch of that name any more")
    old.unlink()


def export(settings: Settings) -> None:
    tree, folder = settings.tree, settings.patch_dir
    patches, _ = last_exchange(tree)
    if git(tree, "rev-list", "--merges", RANGE) or not git(tree, "rev-list", RANGE):
        raise Error(f"{tree} must have a straight line of commits on top of its tag 'base'")
    version = source.version_of(git(tree, "show", "refs/tags/base:Makefile"))
    if (its := version.rpartition(".")[0]) != folder.name:
        raise Error(f"{tree} is on Linux {version}, not {folder.name}.y; give BASE={its}")
    host.lock_cache(settings.cache)
    with scratch(settings.cache, "export") as work:
        git(tree, *FORMAT, "-o", work, RANGE)
        names = sorted(file.name for file in work.iterdir())
        commits = git(tree, "rev-list", "--reverse", RANGE).split()
        if len(names) != len(commits):
            raise Error(f"{tree} has an empty commit, which a patch cannot hold")
        if digest(folder) not in (patches, digest(work)):
            raise Error(
                f"{folder} has changed since {tree} was made from it; make a second tree "
                "with 'make tree TREE=...' and cherry-pick your commits into that"
            )
        for name in names:
            store_patch(work / name, folder)
    successors = {subject(Path(name)): name for name in names}
    for file in folder.glob("*.patch"):
        if file.name not in names:
            drop_patch(file, successors.get(subject(file)))
    listing = "\n".join([f"# Exported from Linux {version}", *names, ""])
    write_if_changed(folder / "series", listing.encode())
    for letter in folder.glob("cover-letter*.txt"):
        posting = letter.stem.removeprefix("cover-letter").lstrip("-")
        pairs = zip(names, commits, strict=True)
        if own := [commit for name, commit in pairs if posting in ("", posting_of(Path(name)))]:
            refresh_cover_letter(tree, letter, own)
    remember(tree, folder)
    say(f"exported {len(names)} patches to {folder}")
