# SPDX-License-Identifier: GPL-2.0
"""Open a bench.json of any format as one of today's."""

import json
from pathlib import Path
from typing import Any

from ..host import Error
from .limits import Results

FORMAT = 3


def load(path: Path) -> Results:
    def rename(pairs: list[tuple[str, Any]]) -> Results:
        return {"mainline" if key in ("generic", "stock") else key: value for key, value in pairs}

    results: Results = json.loads(path.read_text(), object_pairs_hook=rename)
    if results.setdefault("format", FORMAT) > FORMAT:
        raise Error(f"{path} is from a newer release")
    # The first format had these for its one compiler, and the second had both spellings.
    first = next(iter(results["instructions"]))
    if window := results.pop("window", None):
        results.setdefault("windows", {first: {"inc from 0": window}})
    if timing := results.pop("lkdtm_timing", None):
        results.setdefault("lkdtm_timings", {first: timing})
    return results
