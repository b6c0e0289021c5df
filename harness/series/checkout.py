# SPDX-License-Identifier: GPL-2.0
"""Add commits to a user's git checkout. They are made in an index of their own."""

import os
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from ..host import Arg, Error, run, say, uninterrupted
from ..kernel.source import EMAIL, NAME, UNFINISHED, git
from .survey import Piece


def users_git(tree: Path, *args: Arg) -> str:
    """Run git with the user's settings but not their hooks, and in no enclosing repository."""
    env = {k: v for k, v in os.environ.items() if k.startswith(("GIT_COMMITTER_", "GIT_CONFIG"))}
    env |= {"GIT_CEILING_DIRECTORIES": str(tree.parent), "GIT_OPTIONAL_LOCKS": "0"}
    return run("git", "-c", f"core.hooksPath={os.devnull}", *args, cwd=tree, env=env)


def check_clean(tree: Path, names: Sequence[str]) -> None:
    state = Path(git(tree, "rev-parse", "--absolute-git-dir"))
    if any((state / name).exists() for name in UNFINISHED):
        raise Error(f"{tree} is in the middle of a git am, rebase or merge; finish or abort it")
    if (state / "index.lock").exists():
        raise Error(f"{state}/index.lock exists; wait for the git that holds it, or delete it")
    if changes := users_git(tree, "status", "--porcelain", "--untracked-files=no"):
        whose = "yours or a killed run's; 'git stash' sets them aside"
        raise Error(f"{tree} has uncommitted changes, {whose}:\n{changes}")
    # These are changes that git status keeps quiet about.
    for line in git(tree, "ls-files", "-v", "--cached", "--others", "--", *names).splitlines():
        if not line.startswith("H") and (tree / line[2:]).exists():
            raise Error(f"git does not track changes to {line[2:]} in {tree}; move it")


def commit(tree: Path, steps: Sequence[Piece], work: Path, *options: str, title: str = "") -> None:
    """Make a commit of each patch, or with a title one of all. Then move HEAD and the files."""
    name, email, date = NAME, EMAIL, ""
    try:
        ident = users_git(tree, "var", "GIT_COMMITTER_IDENT")
        name, email, date = re.findall(r"(.*) <(.*)> (.*)", ident)[0]
    except Error:
        say(f"git has no identity for you; committing as {name} <{email}>")
    env = {"GIT_COMMITTER_NAME": name, "GIT_COMMITTER_EMAIL": email, "GIT_COMMITTER_DATE": date}
    env["GIT_INDEX_FILE"] = str(work / ".git/series")
    old = new = git(tree, "rev-parse", "HEAD")
    git(tree, "read-tree", old, **env)
    for patch, group in groupby(steps, lambda piece: piece.patch):
        first, *rest = group
        first.apply(tree, "--cached", *options, *(f"--include={p.file}" for p in rest), **env)
        mail = {"Author": name, "Email": email, "Date": date, "Subject": title, "Body": ""}
        if not title:
            head = git(work, "mailinfo", "body", os.devnull, feed=patch.read_text("utf-8"))
            mail |= re.findall(r"(?m)^(\w+): (.+)", head) + [("Body", (work / "body").read_text())]
        env |= {"GIT_AUTHOR_NAME": mail["Author"], "GIT_AUTHOR_EMAIL": mail["Email"]}
        env["GIT_AUTHOR_DATE"] = mail["Date"]
        # A partial clone lacks most blobs.
        files = git(tree, "write-tree", "--missing-ok", **env)
        text = f"{mail['Subject']}\n\n{mail['Body']}".strip() + "\n"
        new = git(tree, "commit-tree", "-p", old if title else new, files, feed=text, **env)
    users_git(tree, "update-index", "-q", "--refresh")
    git(tree, "read-tree", "--dry-run", "-m", "-u", old, new)
    # If this is killed, the files differ from HEAD, which git status shows and git stash mends.
    with uninterrupted():
        git(tree, "update-ref", "-m", "arm64-fast-refcount", "HEAD", new, old)
        git(tree, "read-tree", "-m", "-u", old, new)
