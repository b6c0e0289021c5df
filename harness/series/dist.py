# SPDX-License-Identifier: GPL-2.0
"""A release: an mbox for each base and each posting, and a source tarball.

Equal files give equal bytes.
"""

import tempfile
from pathlib import Path

from .. import host
from ..host import ROOT, Error, say
from ..kernel import source
from ..kernel.source import git
from ..postings import POSTINGS, posting_of
from ..settings import Settings, bases
from .survey import release_of

NAME = "arm64-fast-refcount"
SOURCES = (
    *(".ci", ".git?*", "CHANGELOG.md", "README.md", "COPYING", "Makefile", "pyproject.toml"),
    *("bench", "configs", "docs", "guest", "harness", "hunt", "patches", "tests"),
)
# Only its own patches take a release out of a tree, so the tarball has them in earlier/<number>/.
EARLIER = {"1": "05f4343", "2": "5fbd890", "3": "dc36e2d", "4": "f0fb8f1"}


def add_earlier(number: str, env: dict[str, str]) -> None:
    """Take a release's patches from the history, or from the tarball that this copy came in."""
    folder = f"earlier/{number}/patches"
    try:
        files = git(ROOT, "rev-parse", "--verify", f"{EARLIER[number]}:patches")
    except Error:
        if (ROOT / folder).is_dir():
            git(ROOT, "add", folder, **env)
        else:
            say(f"the tarball will lack {folder}, as this copy has no history back to that release")
        return
    objects = ROOT / git(ROOT, "rev-parse", "--git-path", "objects")
    Path(env["GIT_DIR"], "objects/info/alternates").write_bytes(bytes(objects))
    git(ROOT, "read-tree", f"--prefix={folder}/", files, **env)


def tarball(path: Path, top: str) -> None:
    """Use a repository of its own, so that an unpacked release makes the same release again."""
    with tempfile.TemporaryDirectory() as work:
        env = {"GIT_DIR": work, "GIT_WORK_TREE": "."}
        git(Path(work), "init", "-q", "--bare")
        git(ROOT, "add", *(found for name in SOURCES for found in ROOT.glob(name)), **env)
        for number in EARLIER:
            add_earlier(number, env)
        commit = git(ROOT, "commit-tree", "-m", top, git(ROOT, "write-tree", **env), **env)
        git(ROOT, "archive", f"--prefix={top}/", "-o", path, commit, **env)


def mbox(patches: list[Path]) -> bytes:
    """The cover letter stays out, because git am stops at a mail without a diff."""
    return b"\n".join(patch.read_bytes() for patch in patches)


def main(settings: Settings) -> None:
    host.need("git")
    out = settings.out or ROOT / "dist"
    folders = [settings.patches / base for base in bases()]
    release = {f"{NAME}-{f.name}.mbox": mbox(source.patches(f)) for f in folders}
    for name in POSTINGS:
        own = [patch for patch in source.patches(folders[0]) if posting_of(patch) == name]
        release[f"{NAME}-{name}.mbox"] = mbox(own)
    for name, data in release.items():
        host.write_if_changed(out / name, data)
        say(f"wrote {out / name}")
    top = f"{NAME}-{release_of(source.patches(folders[0]))}"
    tarball(out / f"{top}.tar.gz", top)
    say(f"wrote {out / top}.tar.gz")
