# SPDX-License-Identifier: GPL-2.0
"""How a base's flat list of patches divides into one posting for each maintainer."""

import re
from pathlib import Path
from typing import NamedTuple


class Posting(NamedTuple):
    subjects: str  # a pattern for the names of its patch files
    needs: tuple[str, ...]
    mark: tuple[str, str]  # a file, and a word that it has once the posting is applied


# In the order of the series. A patch belongs to the last one that matches.
POSTINGS = {
    "lkdtm": Posting("lkdtm", (), ("drivers/misc/lkdtm/refcount.c", "REFCOUNT_EXTRA_PUT")),
    "generic": Posting(r"^\d+-refcount-", (), ("lib/refcount.c", "refcount_saturate_from")),
    "arm64": Posting(
        "arm64|of-a-tra|an-architecture", ("generic",), ("arch/arm64/Kconfig", "FAST_REFCOUNT")
    ),
    "lse-only": Posting("-arm64-lse-", (), ("arch/arm64/Kconfig", "ARM64_LSE_ONLY")),
    "lockref": Posting("-lockref-", (), ("lib/lockref.c", "CMPXCHG_ATTEMPT")),
}
# For those who carry the series, and in no posting.
DOWNSTREAM = "downstream"
HALVES = ("refcount", "lockref")
PARTS = tuple(dict.fromkeys((*HALVES, *POSTINGS)))


def posting_of(patch: Path) -> str:
    matching = [name for name, p in POSTINGS.items() if re.search(p.subjects, patch.name)]
    return DOWNSTREAM if "-DOWNSTREAM-" in patch.name or not matching else matching[-1]


def half_of(patch: Path) -> str:
    return "lockref" if "-lockref-" in patch.name else "refcount"


def in_part(patch: Path, part: str) -> bool:
    """A half has its downstream patches, and a posting has none."""
    return part in ("", half_of(patch), posting_of(patch))
