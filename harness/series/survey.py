# SPDX-License-Identifier: GPL-2.0
"""What a user's tree holds of the series, judged by its content in a scratch repository."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..host import Arg, Error
from ..kernel import source
from ..kernel.source import git

RELEASE_FILE = "lib/arm64_fast_refcount.c"


def release_in(text: str) -> str:
    return "".join(re.findall(r'#define RELEASE\s+"(\w+)"', text))


def release_of(patches: Sequence[Path]) -> str:
    """Return the number that a series gives itself. The first two releases have none."""
    return release_in("".join(patch.read_text(errors="replace") for patch in patches))


@dataclass(frozen=True)
class Survey:
    work: Path  # a repository whose HEAD has the tree's files, as far as the patches touch them
    applied: list[Path]
    altered: list[Path]  # much of each is in the tree, but not as it is in the patch


def applies(work: Path, *args: Arg) -> bool:
    try:
        git(work, "apply", *args)
    except Error:
        return False
    return True


def resembles(patch: Path, work: Path) -> bool:
    """Does the tree have most of the lines that only this patch would bring?"""
    ours = theirs = 0
    for diff in re.split(r"(?m)^diff --git a/", patch.read_text(errors="replace"))[1:]:
        path = work / diff.split()[0]
        if "\nnew file mode" in diff and path.exists():
            return True
        added, known = (
            set(re.findall(rf"(?m)^{sign}\s*(\S.{{24,}})", diff)) for sign in (r"\+(?!\+)", "[- ]")
        )
        added -= known
        lines = path.read_text(errors="replace").splitlines() if path.exists() else []
        ours, theirs = ours + len(added), theirs + len(added & set(map(str.strip, lines)))
    return 2 * theirs > ours


@contextlib.contextmanager
def survey(tree: Path, patches: Sequence[Path], checkout: bool, *fuzz: str) -> Iterator[Survey]:
    """Leave the files of the scratch repository without the patches that came off them."""
    with tempfile.TemporaryDirectory() as folder:
        work, names = Path(folder), source.touched(patches)
        if checkout:
            objects = tree / git(tree, "rev-parse", "--git-path", "objects")
            form = git(tree, "rev-parse", "--show-object-format")
            git(work, "init", "-q", f"--object-format={form}")
            (work / ".git/objects/info/alternates").write_bytes(bytes(objects))
            source.sparse_checkout(work, git(tree, "rev-parse", "HEAD"), names)
        else:
            for name in (name for name in names if (tree / name).exists()):
                (work / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(tree / name, work / name)
            git(work, "init", "-q")
            git(work, "add", "--all", "--force")
            git(work, "commit", "-q", "--allow-empty", "-m", "The tree")
        applied = [p for p in patches[::-1] if applies(work, "--index", "--reverse", *fuzz, p)]
        alike = [p for p in patches if p not in applied and resembles(p, work)]
        altered = [patch for patch in alike if not applies(work, "--check", *fuzz, patch)]
        yield Survey(work, applied[::-1], altered)
