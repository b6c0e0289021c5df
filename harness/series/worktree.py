# SPDX-License-Identifier: GPL-2.0
"""make tree: the kernel git tree in which the series is edited.

The tree's git config records the patches and the commit of the last exchange with patches/.
Each direction refuses to overwrite what has changed on the other side since.
"""

import hashlib
import re
import shlex
import shutil
from pathlib import Path

from .. import host
from ..host import Error, say, uninterrupted
from ..kernel import source
from ..kernel.source import git
from ..settings import Settings

BRANCH = "series"


def gist(patch: Path) -> bytes:
    """Return a patch without the blobs and line numbers, which differ between kernels."""
    return re.sub(rb"(?m)^(index |@@ ).*", b"", patch.read_bytes())


def digest(folder: Path) -> str:
    files = sorted(folder.glob("*.patch"))
    return hashlib.sha256(b"".join(f.name.encode() + gist(f) for f in files)).hexdigest()


def remember(tree: Path, folder: Path) -> None:
    git(tree, "config", "series.patches", digest(folder))
    git(tree, "config", "series.commit", git(tree, "rev-parse", "HEAD"))


def recorded(tree: Path, key: str) -> str:
    return git(tree, "config", "--default=", f"series.{key}")


def check_at_rest(tree: Path) -> None:
    if not (tree / ".git").is_dir() or not recorded(tree, "commit"):
        raise Error(f"{tree} was not made by 'make tree'; run that, or name another with TREE=")
    if any((tree / ".git" / name).exists() for name in (*source.UNFINISHED, "BISECT_LOG")):
        raise Error(f"{tree} is in the middle of a rebase, bisect, merge or git am; end that first")
    if changes := git(tree, "status", "--porcelain", "--untracked-files=normal"):
        if target := recorded(tree, "target"):
            raise Error(
                f"'make tree' was killed while it changed {tree}. If you have not edited it since, "
                f"run 'git -C {shlex.quote(str(tree))} reset --hard {target}' and 'make tree'"
            )
        raise Error(f"{tree} has uncommitted changes; commit or remove them:\n{changes}")


def fetch(settings: Settings, tree: Path) -> str:
    head = source.apply(settings, source.patches(settings.patch_dir))
    source.stored(settings, "update-ref", "refs/heads/series", head)
    no_deltas = "--upload-pack=git -c pack.window=0 upload-pack"
    say(f"checking out the series in {settings.tree}")
    git(tree, "fetch", "-q", "--no-tags", no_deltas, source.store(settings.cache), "series")
    return head


def update(settings: Settings) -> None:
    tree, folder = settings.tree, settings.patch_dir
    check_at_rest(tree)
    old = git(tree, "rev-parse", "HEAD")
    if old not in (recorded(tree, "commit"), recorded(tree, "target")):
        raise Error(f"{tree} has commits that are not exported; run 'make export' first")
    if git(tree, "rev-parse", "refs/tags/base") == source.mainline(settings):
        if (recorded(tree, "patches"), recorded(tree, "commit")) == (digest(folder), old):
            return say(f"{tree} is up to date")
    if git(tree, "branch", "--show-current") != BRANCH:
        raise Error(f"{tree} is not on the branch '{BRANCH}', and 'make tree' changes no other")
    head = fetch(settings, tree)
    with uninterrupted():
        git(tree, "tag", "--force", f"before-{old[:12]}", old)
        git(tree, "config", "series.target", head)
        try:
            git(tree, "checkout", "-q", "--no-overwrite-ignore", "-B", BRANCH, head)
            git(tree, "tag", "--force", "base", source.mainline(settings))
            remember(tree, folder)
        finally:
            git(tree, "config", "--unset", "series.target")
    say(f"the commits that it had are kept as the tag before-{old[:12]}")


def create(settings: Settings) -> None:
    """Make the tree, or bring it up to date with the patches."""
    host.lock_cache(settings.cache)
    if settings.tree.exists():
        return update(settings)
    # A new tree gets its name only once it is whole.
    work = settings.tree.with_name(f".{settings.tree.name}.partial")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    git(work, "init", "-q", f"--initial-branch={BRANCH}")
    git(work, "reset", "-q", "--hard", fetch(settings, work))
    git(work, "tag", "base", source.mainline(settings))
    remember(work, settings.patch_dir)
    work.rename(settings.tree)
