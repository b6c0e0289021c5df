# SPDX-License-Identifier: GPL-2.0
"""How a base's list of patches divides into postings, one for each set of maintainers.

A line "# posting: NAME" in the series file starts each.
"""

import re
from collections.abc import Iterable
from pathlib import Path

# In the order of the series, each with all the postings that it needs.
POSTINGS: dict[str, tuple[str, ...]] = {
    "fixes": (),
    "tuning": ("fixes",),
    "arm64": ("fixes", "tuning"),
    "lkdtm": (),
    "lockref": (),
    "lse-only": (),
    "monitoring": ("fixes", "tuning", "arm64"),
    "ledger": (),
}
# For those who carry the series, and in no posting.
DOWNSTREAM = "downstream"
GROUPS = {
    "core": ("fixes", "tuning", "arm64", "lkdtm", "lockref"),
    # It gives the kernel a release number, which stands for the whole series.
    DOWNSTREAM: (*POSTINGS, DOWNSTREAM),
}
HALVES = ("refcount", "lockref")
PARTS = tuple(dict.fromkeys((*GROUPS, *HALVES, *POSTINGS)))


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


def subject(name: str) -> str:
    """Return a patch's name without its number, which differs between bases and releases."""
    return name.partition("-")[2]


def posting_of(patch: Path) -> str:
    return sections(listing(patch.parent))[patch.name]


def is_fix(patch: Path) -> bool:
    """Mainline or stable may take these. Those of release 1 build on the series' own tests."""
    return "-refcount-Saturate-" in patch.name and b"b/lib/tests/" not in patch.read_bytes()


def half_of(patch: Path) -> str:
    return "lockref" if "-lockref-" in patch.name else "refcount"


def in_part(patch: Path, part: str) -> bool:
    """A part has what it needs. A half has its downstream patches, and the others have none."""
    postings = GROUPS.get(part, (part, *POSTINGS.get(part, ())))
    return part in ("", half_of(patch)) or posting_of(patch) in postings


def own_to(patch: Path, part: str) -> bool:
    """Is a patch the part's own, and not one that it brings along? The fixes are nobody else's."""
    if is_fix(patch) or part == "fixes":
        return is_fix(patch) and part == "fixes"
    if part in ("", "core", *HALVES):
        return in_part(patch, part)
    return posting_of(patch) == part


def needs(patch: Path, other: Path) -> bool:
    """Does a patch build on one of another posting? A downstream one does on all of its half."""
    needed = POSTINGS.get(posting_of(patch), POSTINGS)
    return not is_fix(patch) and half_of(patch) == half_of(other) and posting_of(other) in needed


def unit_of(patch: Path) -> tuple[str, str]:
    """Patches that a tree has all or none of share this. Some stand alone, or can be dropped."""
    alone = is_fix(patch) or "-Follow-" in patch.name
    return patch.name if alone else posting_of(patch), half_of(patch)
