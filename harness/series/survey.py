# SPDX-License-Identifier: GPL-2.0
"""What a user's files hold of the series, judged by their content, one file at a time."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ..host import Error
from ..kernel.source import git, touched
from ..postings import unit_of

RELEASE_FILE = "lib/arm64_fast_refcount.c"


class Piece(NamedTuple):
    """What one patch does to one file."""

    patch: Path
    file: str

    def apply(self, where: Path, *options: str, **env: str) -> None:
        plain = ("-c", "apply.ignoreWhitespace=no", "apply", "--whitespace=nowarn")
        # In reverse, git would give the file the mode on that line.
        text = re.sub(r"(?m)^index .*\n", "", self.patch.read_text("utf-8"))
        git(where, *plain, f"--include={self.file}", *options, feed=text, **env)

    def fits(self, where: Path, *options: str, **env: str) -> bool:
        try:
            self.apply(where, *options, **env)
        except Error:
            return False
        return True

    def resembles(self, where: Path) -> bool:
        """Does the file have most of the pairs of lines that only this piece would bring?"""
        diff = self.patch.read_text("utf-8").partition(f"\n+++ b/{self.file}\n")[2]
        lines, path = diff.partition("\ndiff --git ")[0].splitlines(), where / self.file
        added, known = (pairs(line[1:] for line in lines if line[:1] in s) for s in ("+", "- "))
        has = pairs(path.read_text(errors="replace").splitlines() if path.exists() else [])
        return 2 * len((added - known) & has) > len(added - known)


def pairs(lines: Iterable[str]) -> set[tuple[str, str]]:
    return set(pairwise(filter(None, map(str.strip, lines))))


def pieces(patches: Sequence[Path]) -> list[Piece]:
    return [Piece(patch, file) for patch in patches for file in touched([patch])]


def release_of(files: Sequence[Path]) -> str:
    """Return the number that some patches or sources give. The first two releases have none."""
    text = "".join(file.read_text(errors="replace") for file in files if file.exists())
    return "".join(re.findall(r'#define RELEASE\s+"(\w+)"', text))


def survey(copy: Path, patches: Sequence[Path], *fuzz: str) -> tuple[list[Piece], list[Piece]]:
    """Return the pieces that are there, and those that were but are altered. Spoil the copy."""
    every = pieces(patches)
    there = [piece for piece in every[::-1] if piece.fits(copy, "--reverse", *fuzz)][::-1]
    alike = [piece for piece in every if piece not in there and piece.resembles(copy)]
    stuck = [piece for piece in every if not piece.fits(copy, *fuzz) and piece not in there]
    begun = {unit_of(piece.patch) for piece in there}
    near = [piece for piece in every if unit_of(piece.patch) in begun]
    # One sign alone can be a conflict, a likeness or a run that was killed.
    return there, [p for p in every if (p in alike) + (p in stuck) + (p in near) > 1]
