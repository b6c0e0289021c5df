# SPDX-License-Identifier: GPL-2.0
"""How a base's list of patches divides into postings, one for each set of maintainers.

A line "# posting: NAME" in the series file starts each.
"""

import re
from collections.abc import Iterable
from pathlib import Path

# In the order of the series, each with the postings that it needs.
POSTINGS: dict[str, tuple[str, ...]] = {
    "generic": (),
    "lkdtm": (),
    "ledger": ("generic",),
    "lse-only": (),
    "arm64": ("generic",),
    "lockref": (),
}
# For those who carry the series, and in no posting.
DOWNSTREAM = "downstream"
HALVES = ("refcount", "lockref")
PARTS = tuple(dict.fromkeys((*HALVES, *POSTINGS)))


def sections(lines: Iterable[str]) -> dict[str, str]:
    """Return the posting of each patch in the lines of a series file."""
    found, posting = {}, DOWNSTREAM
    for line in map(str.strip, lines):
        if heading := re.fullmatch(r"#\s*posting:\s*(\S+)", line):
            posting = heading[1]
        elif line and not line.startswith("#"):
            found[line] = posting
    return found


def listing(folder: Path) -> list[str]:
    return (folder / "series").read_text("utf-8-sig", "replace").splitlines()


def posting_of(patch: Path) -> str:
    return sections(listing(patch.parent))[patch.name]


def half_of(patch: Path) -> str:
    return "lockref" if "-lockref-" in patch.name else "refcount"


def in_part(patch: Path, part: str) -> bool:
    """A half has its downstream patches, and a posting has none."""
    return part in ("", half_of(patch), posting_of(patch))
